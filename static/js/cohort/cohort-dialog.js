// The Cohorts dialog: chooses a batch, and reloads its table while it runs.

import { requestBlob, requestJson } from "../api/client.js";
import { buildUrl } from "../api/transport.js";
import { createSignalFactory, isAbortError, sleep } from "../util/async.js";
import { getElement, setOptions } from "../util/dom.js";
import { formatCount, formatErrorMessage, formatTime } from "../util/format.js";
import { renderCohortTable } from "./cohort-table.js";
import { parseCsv } from "./csv.js";

/** @typedef {{id: string, created_at: string, status: string, progress: number, slide_count: number}} Batch */

const POLL_INTERVAL_MS = 3000;

const dialog = getElement("cohorts", HTMLDialogElement);
const batchList = getElement("batch-list", HTMLSelectElement);
const downloadLink = getElement("download-cohort", HTMLAnchorElement);
const message = getElement("cohort-message");
const createSignal = createSignalFactory();

export function initCohortDialog() {
  getElement("show-cohorts").onclick = () => {
    dialog.showModal();
    watchSelectedBatch();
  };
  getElement("close-cohorts").onclick = () => dialog.close();
  getElement("cohort-table").onclick = ({ target }) => {
    if (target instanceof HTMLAnchorElement) dialog.close();
  };
  dialog.onclose = createSignal;
  batchList.onchange = () => {
    renderCohortTable([]);
    watchSelectedBatch();
  };
}

async function watchSelectedBatch() {
  const signal = createSignal();
  while (!signal.aborted) {
    try {
      const batch = await loadSelectedBatch(signal);
      message.textContent = "";
      if (batch?.status !== "queued" && batch?.status !== "running") return;
    } catch (error) {
      if (!isAbortError(error)) message.textContent = `${formatErrorMessage(error)} Retrying…`;
    }
    await sleep(POLL_INTERVAL_MS);
  }
}

/** @param {AbortSignal} signal */
async function loadSelectedBatch(signal) {
  /** @type {Batch[]} */
  const batches = await requestJson("batches", { signal });
  setOptions(
    batchList,
    batches.map((batch) => [batch.id, formatBatchLabel(batch)]),
    batchList.value,
  );
  const batch = batches.find(({ id }) => id === batchList.value);
  batchList.hidden = downloadLink.hidden = !batch;
  getElement("no-cohorts").hidden = Boolean(batch);
  const path = `batches/${batch?.id}/counts.csv`;
  const rows = batch ? parseCsv(await (await requestBlob(path, { signal })).text()) : [];
  signal.throwIfAborted();
  downloadLink.href = buildUrl(path);
  renderCohortTable(rows);
  return batch;
}

/** @param {Batch} batch */
function formatBatchLabel({ created_at, slide_count, status, progress }) {
  const outcome = status === "running" ? `${Math.floor(100 * progress)}%` : status;
  return `${formatTime(created_at)} · ${formatCount(slide_count, "slide")} · ${outcome}`;
}
