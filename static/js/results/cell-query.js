// The filters and thresholds as query parameters, and statistics under them.

import { requestJson } from "../api/client.js";
import { state } from "../state.js";
import { sleep } from "../util/async.js";

/** @import { Query } from "../api/transport.js" */
/** @import { Region, RegionStatistics, Result, Statistics, Summary } from "../api/types" */

/** About the rate at which the server classifies cells. */
const CLASSIFIED_CELLS_PER_MS = 2000;

/** The state keys that `getLayerQuery` reads. */
export const QUERY_KEYS = /** @type {const} */ ([
  "hiddenClasses",
  "minScore",
  "rangeFilter",
  "dabThresholds",
  "appliedDraftName",
]);

/** Hotspots are derived from the cells, and take their filters. @param {string} layerName */
function getFilteredLayerName(layerName) {
  return layerName === "hotspots" ? "cells" : layerName;
}

/** Null if no class is hidden. @param {string} layerName */
function getVisibleClasses(layerName) {
  const hiddenClasses = state.hiddenClasses[layerName] ?? [];
  const classes = state.layers.find(({ name }) => name === layerName)?.classes ?? [];
  const names = classes.map(({ name }) => name).filter((name) => !hiddenClasses.includes(name));
  return names.length < classes.length ? names : null;
}

/** The API reads an empty `class` as no filter, so callers handle this case. @param {string} layerName */
export function areAllClassesHidden(layerName) {
  return getVisibleClasses(getFilteredLayerName(layerName))?.length === 0;
}

export function isCellFilterActive() {
  return Boolean(getVisibleClasses("cells") || state.minScore !== null || state.rangeFilter);
}

/**
 * @param {string} layerName
 * @returns {Query}
 */
export function getLayerQuery(layerName) {
  const filteredLayerName = getFilteredLayerName(layerName);
  const query = { class: getVisibleClasses(filteredLayerName)?.join(",") };
  if (filteredLayerName !== "cells") return query;
  const range = state.rangeFilter;
  return {
    ...query,
    min_score: state.minScore,
    filter: range && `${range.column}:${range.low ?? ""}..${range.high ?? ""}`,
    dab_thresholds: state.dabThresholds?.join(","),
    classifier: state.appliedDraftName,
  };
}

/**
 * @param {Result} result
 * @param {AbortSignal} signal
 * @returns {Promise<Summary>}
 */
export async function fetchSummary(result, signal) {
  if (!isCellFilterActive() && !state.dabThresholds && !state.appliedDraftName) {
    return result.summary;
  }
  await waitForDraftToSettle(result, signal);
  const options = { query: getLayerQuery("cells"), signal, retryAs: "The counts" };
  const summary = await requestJson(`jobs/${result.id}/summary.json`, options);
  return areAllClassesHidden("cells")
    ? {
        ...withoutCells(summary),
        hotspots: null,
        compartments: summary.compartments?.map(withoutCells),
        fragments: summary.fragments?.map(withoutCells),
      }
    : summary;
}

/**
 * Counting under a draft classifies every cell, and the server finishes an aborted request. With
 * this delay, quick clicks on a large result do not queue such work.
 * @param {Result} result
 * @param {AbortSignal} signal
 */
async function waitForDraftToSettle({ summary }, signal) {
  if (!state.appliedDraftName) return;
  await sleep((summary.cells?.count ?? 0) / CLASSIFIED_CELLS_PER_MS, signal);
}

/**
 * @param {string} jobId
 * @param {Region[]} features
 * @param {AbortSignal} signal
 * @returns {Promise<RegionStatistics[]>}
 */
export async function fetchRegionStatistics(jobId, features, signal) {
  /** @type {RegionStatistics[]} */
  const statistics = await requestJson(`jobs/${jobId}/counts`, {
    query: getLayerQuery("cells"),
    body: { type: "FeatureCollection", features },
    signal,
    retryAs: "The counts",
  });
  return areAllClassesHidden("cells") ? statistics.map(withoutCells) : statistics;
}

/**
 * @template {Statistics} T
 * @param {T} statistics
 * @returns {T}
 */
function withoutCells(statistics) {
  const { cells, clean } = statistics;
  return {
    ...statistics,
    cells: cells && { count: 0, per_mm2: 0, by_class: {} },
    clean: clean && { ...clean, count: 0, per_mm2: 0 },
    positivity: null,
  };
}
