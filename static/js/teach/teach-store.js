// The saved classifiers, and the draft that is fitted again after each correction.

import { requestJson } from "../api/client.js";
import { ApiError } from "../api/transport.js";
import { waitForWrites } from "../api/write-queue.js";
import { CLASS_COLORING } from "../layers/cell-style.js";
import { getReviewClasses } from "../review/review-store.js";
import { setState, state, subscribe } from "../state.js";
import { formatErrorMessage } from "../util/format.js";

/** @import { Classifier } from "../api/types" */

export function initTeachStore() {
  subscribe(["reconnectCount"], loadClassifiers);
  subscribe(["isTeaching"], () => {
    if (state.isTeaching) setState({ colorBy: CLASS_COLORING, rangeFilter: null });
  });
  subscribe(
    ["result", "correctionRevision", "userClasses", "isTeaching", "baseClassifierName"],
    fitDraft,
  );
}

/** Later fits continue from it, so that saving again updates it. @param {string} name */
export async function saveClassifier(name) {
  await waitForWrites();
  await requestJson("classifiers", { body: { ...buildFitRequest(), name } });
  await loadClassifiers();
  setState({ baseClassifierName: name });
}

/** @param {string} name */
export async function deleteClassifier(name) {
  await requestJson(`classifiers/${encodeURIComponent(name)}`, { method: "DELETE" });
  await loadClassifiers();
}

/** @param {AbortSignal} [signal] */
async function loadClassifiers(signal) {
  /** @type {Classifier[]} */
  const listed = await requestJson("classifiers", { signal, retryAs: "The list of classifiers" });
  const classifiers = listed.filter(({ error }) => !error);
  const base = classifiers.find(({ name }) => name === state.baseClassifierName);
  setState({ classifiers, baseClassifierName: base?.name ?? null });
}

function buildFitRequest() {
  return {
    jobs: [state.result?.id],
    base: state.baseClassifierName,
    colors: Object.fromEntries(getReviewClasses().map(({ name, color }) => [name, color])),
  };
}

/** @param {AbortSignal} signal */
async function fitDraft(signal) {
  if (!state.isTeaching || !state.result?.summary.cells) {
    return setState({ draft: null, draftError: null });
  }
  await waitForWrites();
  try {
    const options = { body: buildFitRequest(), signal, retryAs: "The classifier" };
    setState({ draft: await requestJson("classifiers", options), draftError: null });
  } catch (error) {
    if (signal.aborted || !(error instanceof ApiError)) throw error;
    setState({ draft: null, draftError: formatErrorMessage(error) });
  }
}
