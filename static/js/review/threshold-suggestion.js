// Offers the score threshold at which the model's count matches the fully reviewed regions.

import { useMinScore } from "../analysis/analysis-form.js";
import { requestJson } from "../api/client.js";
import { state, subscribe } from "../state.js";
import { createElement, createNote, getElement } from "../util/dom.js";
import { formatCount, formatErrorMessage, formatInteger } from "../util/format.js";

/** @import { Job, Result, ThresholdSuggestion } from "../api/types" */

/** The lowest `min_score` that the API accepts. */
const LOWEST_MIN_SCORE = 0.01;
const SEARCH_TIMEOUT_SECONDS = 600;

const container = getElement("threshold-suggestion");

export function initThresholdSuggestion() {
  subscribe(["review"], (signal) => {
    const { review, result } = state;
    if (result && review?.threshold) return renderSuggestion(result, review.threshold, signal);
    container.replaceChildren(
      createNote(
        "Correct every cell in a region and tick “Fully reviewed” on it, to get the score threshold that matches your count.",
      ),
    );
  });
}

/**
 * @param {Result} result
 * @param {ThresholdSuggestion} suggestion
 * @param {AbortSignal} signal
 */
function renderSuggestion(result, suggestion, signal) {
  const { reviewed_count, model_count, min_score } = suggestion;
  const comparison = `The fully reviewed regions have ${formatCount(reviewed_count, "cell")}; the model counts ${formatInteger(model_count)}.`;
  container.replaceChildren(createElement("p", {}, comparison));
  if (reviewed_count === model_count) return;
  const button = createElement("button", { type: "button" });
  container.append(button);
  const offer = (/** @type {number} */ score) => {
    button.textContent = `Use the matching threshold, ${score}`;
    button.onclick = () => useMinScore(score, result);
  };
  if (min_score !== null) return offer(min_score);
  button.textContent = "Find the matching threshold";
  button.onclick = async () => {
    button.textContent = "Analysing the reviewed regions…";
    button.onclick = null;
    try {
      offer(await searchLowerThreshold(result));
    } catch (error) {
      if (signal.aborted) return;
      renderSuggestion(result, suggestion, signal);
      container.append(createElement("p", { className: "message" }, formatErrorMessage(error)));
    }
  };
}

/** A result stores no cell below its threshold, so this runs a temporary job. @param {Result} result */
async function searchLowerThreshold(result) {
  const features = state.regions.filter(({ properties }) => properties.reviewed);
  const body = {
    ...result.summary.options,
    slide: state.slide?.path,
    classifier: null,
    hotspot_class: null,
    min_score: LOWEST_MIN_SCORE,
    region: { type: "FeatureCollection", features },
  };
  /** @type {Job} */
  const job = await requestJson("jobs", { query: { wait: SEARCH_TIMEOUT_SECONDS }, body });
  try {
    if (job.error) throw new Error(job.error);
    const { threshold } = await requestJson(`jobs/${job.id}/review`);
    if (threshold?.min_score) return threshold.min_score;
    throw new Error("At no threshold does the model find as many cells as the review.");
  } finally {
    await requestJson(`jobs/${job.id}`, { method: "DELETE" });
  }
}
