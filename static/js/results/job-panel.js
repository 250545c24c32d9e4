// The job selector, and the selected job's progress, options and error.

import { requestJson } from "../api/client.js";
import { state, subscribe } from "../state.js";
import { showError } from "../util/alert.js";
import { createElement, getElement, setOptions, setText } from "../util/dom.js";
import { formatErrorMessage } from "../util/format.js";
import { describeOptions, formatJobLabel } from "./job-description.js";
import { isActive, selectJob, storeJob } from "./job-store.js";

/** @import { Job } from "../api/types" */

const jobList = getElement("job-list", HTMLSelectElement);

export function initJobPanel() {
  jobList.onchange = () => selectJob(state.jobs[jobList.selectedIndex]);
  getElement("cancel").onclick = () => cancelJob().catch(showError);
  subscribe(["jobs", "job"], () => {
    const { jobs, job } = state;
    setOptions(
      jobList,
      jobs.map((item) => [item.id, formatJobLabel(item)]),
      job?.id ?? "",
    );
    jobList.hidden = !job;
    getElement("no-result").hidden = Boolean(job);
    renderProgress(job);
    setText(getElement("job-message"), job ? getJobMessage(job) : "");
    getElement("job-options").replaceChildren(
      ...(job ? describeOptions(job) : []).map(({ label }) => createElement("li", {}, label)),
    );
  });
}

async function cancelJob() {
  const { slide, job } = state;
  const cancelledJob = await requestJson(`jobs/${job?.id}/cancel`, { method: "POST" });
  if (state.slide === slide) storeJob(cancelledJob);
}

/** @param {Job | null} job */
function renderProgress(job) {
  const isRunning = job !== null && isActive(job);
  // Hiding the focused button would move the focus to the body.
  if (!isRunning && getElement("cancel").matches(":focus")) jobList.focus();
  getElement("running").hidden = !isRunning;
  if (!isRunning) return;
  getElement("progress", HTMLProgressElement).value = job.progress;
  const status = job.status === "queued" ? "Waiting" : `${Math.floor(job.progress * 100)}%`;
  setText(getElement("status"), status);
}

/** @param {Job} job */
function getJobMessage({ status, error, slide_changed }) {
  if (slide_changed) {
    return "This result is out of date: the slide's file has changed since, so its cells and counts are not shown. Analyse the slide again.";
  }
  if (status === "cancelled") return "This analysis was cancelled, so it has no counts.";
  return error ? formatErrorMessage(error) : "";
}
