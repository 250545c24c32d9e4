// The open slide's jobs: selection, and polling of those that have not ended.

import { requestJson } from "../api/client.js";
import { ApiError } from "../api/transport.js";
import { DEFAULT_JOB_STATE, setState, state, subscribe } from "../state.js";
import { showError } from "../util/alert.js";
import { sleep } from "../util/async.js";
import { updateUrlParameters } from "../util/url-state.js";

/** @import { Job, Result } from "../api/types" */

/** An event stream per tab would exhaust the browser's six HTTP/1.1 connections per host. */
const POLL_INTERVAL_MS = 400;
const HIDDEN_TAB_POLL_INTERVAL_MS = 2000;

export function initJobStore() {
  subscribe(["jobs"], async (signal) => {
    const activeJobs = state.jobs.filter(isActive);
    if (activeJobs.length === 0) return;
    await sleep(document.hidden ? HIDDEN_TAB_POLL_INTERVAL_MS : POLL_INTERVAL_MS, signal);
    const updatedJobs = await Promise.all(activeJobs.map((job) => pollJob(job, signal)));
    for (const job of updatedJobs) storeJob(job);
  });
}

/** @param {Job} job */
export function isActive({ status }) {
  return status === "queued" || status === "running";
}

/**
 * Selects the job in the URL, or else the newest that has or will have a result.
 * @param {string | null} requestedJobId
 */
export function selectInitialJob(requestedJobId) {
  const { jobs } = state;
  const requestedJob = jobs.find(({ id }) => id === requestedJobId);
  if (requestedJobId && !requestedJob) {
    showError("The result in this link is no longer on the server.");
  }
  selectJob(requestedJob ?? jobs.find((job) => getResult(job) || isActive(job)) ?? jobs[0] ?? null);
}

/** @param {Job | null} job */
export function selectJob(job) {
  if (state.slide) updateUrlParameters({ job: job?.id ?? null });
  if (job?.id === state.job?.id) return;
  setState({ ...DEFAULT_JOB_STATE, job, result: getResult(job) });
}

/** Inserts or replaces `job` in the list. @param {Job} job */
export function storeJob(job) {
  const index = state.jobs.findIndex(({ id }) => id === job.id);
  setState({ jobs: index < 0 ? [job, ...state.jobs] : state.jobs.with(index, job) });
  if (job.id === state.job?.id) setState({ job, result: getResult(job) });
}

/** @param {Job | null} job */
function getResult(job) {
  return job?.summary && !job.slide_changed ? /** @type {Result} */ (job) : null;
}

/**
 * @param {Job} job
 * @param {AbortSignal} signal
 * @returns {Promise<Job>}
 */
async function pollJob(job, signal) {
  try {
    return await requestJson(`jobs/${job.id}`, { signal, retryAs: "The analysis" });
  } catch (error) {
    if (!(error instanceof ApiError && error.status === 404)) throw error;
    return { ...job, status: "failed", layers: [], error: "This analysis was deleted." };
  }
}
