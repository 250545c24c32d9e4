// Builds a job request from the analysis form, and submits it once.

import { requestJson } from "../api/client.js";
import { isActive, selectJob, storeJob } from "../results/job-store.js";
import { setState, state } from "../state.js";
import { getElement } from "../util/dom.js";

/** @import { Job } from "../api/types" */

/** A cached result is done at once; an equal request within this time is a double click. */
const DOUBLE_SUBMIT_INTERVAL_MS = 2000;

export const MODEL_FIELDS = /** @type {const} */ ([
  { option: "detector", modelTask: "detect", jobTask: "cells", defaultModel: "nuclei" },
  { option: "segmenter", modelTask: "segment", jobTask: "artefacts", defaultModel: "artefacts" },
]);
/** The `region` control's value for all regions; its other values are "" and region ids. */
export const ALL_REGIONS = "all";

/** @type {Map<string, {jobId: string, submittedAt: number}>} By request body. */
const submissions = new Map();

/** @param {string} id */
function getValue(id) {
  return /** @type {HTMLInputElement | HTMLSelectElement} */ (getElement(id)).value;
}

export function buildJobRequest() {
  const modelFields = MODEL_FIELDS.filter(({ option }) => getValue(option));
  const numberFields = ["overlap", "mpp", "min_score"].filter(getValue);
  const scope = getValue("region");
  const features = state.regions.filter(({ id }) => scope === ALL_REGIONS || scope === id);
  return {
    slide: state.slide?.path,
    scene: state.slide?.scene,
    tasks: ["tissue", ...modelFields.map(({ jobTask }) => jobTask)],
    ...Object.fromEntries(modelFields.map(({ option }) => [option, getValue(option)])),
    ...Object.fromEntries(numberFields.map((option) => [option, Number(getValue(option))])),
    classifier: getValue("classifier") || null,
    compartments: getValue("compartments") || null,
    stain: getValue("stain") || null,
    region: scope ? { type: "FeatureCollection", features } : null,
  };
}

/**
 * Selects the job, which is an existing one if `body` duplicates it.
 * @param {Record<string, unknown>} body
 */
export async function submitJob(body) {
  const { slide } = state;
  const key = JSON.stringify(body);
  /** @type {Job} */
  const job = findDuplicateJob(key) ?? findActiveJob(body) ?? (await requestJson("jobs", { body }));
  submissions.set(key, { jobId: job.id, submittedAt: performance.now() });
  if (state.slide !== slide) return;
  storeJob(job);
  selectJob(job);
  // A preview would hide the classes of the classifier that was asked for.
  if (body.classifier) setState({ isTeaching: false });
}

/** @param {string} key */
function findDuplicateJob(key) {
  const submission = submissions.get(key);
  const job = state.jobs.find(({ id }) => id === submission?.jobId);
  if (!submission || !job) return undefined;
  const isRecent = performance.now() - submission.submittedAt < DOUBLE_SUBMIT_INTERVAL_MS;
  return isActive(job) || (isRecent && job.status === "done") ? job : undefined;
}

/** Finds a whole-slide job from before a reload. @param {Record<string, unknown>} body */
function findActiveJob(body) {
  const formOptions = [
    "overlap",
    "mpp",
    "min_score",
    "stain",
    "classifier",
    "compartments",
    ...MODEL_FIELDS.map(({ option }) => option).filter((option) => option in body),
  ];
  const hasEqualOptions = (/** @type {Job} */ { options }) =>
    String(options.tasks.toSorted()) === String(/** @type {string[]} */ (body.tasks).toSorted()) &&
    formOptions.every((option) => (options[option] ?? null) === (body[option] ?? null));
  return state.jobs.find(
    (job) => isActive(job) && !job.has_region && !body.region && hasEqualOptions(job),
  );
}
