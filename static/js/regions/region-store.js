// The open slide's saved regions. Edits are applied at once, sent to the server, and undoable.

import { requestJson } from "../api/client.js";
import { createUuid, enqueueWrite, waitForWrites } from "../api/write-queue.js";
import { pushUndo } from "../shell/undo.js";
import { getSlideQuery, setState, state, subscribe } from "../state.js";
import { showError } from "../util/alert.js";
import { createSignalFactory } from "../util/async.js";

/** @import { Geometry, Region } from "../api/types" */

const createLoadSignal = createSignalFactory();

export function initRegionStore() {
  subscribe(["slide"], () => {
    setState({ regions: [], selectedRegionId: null });
    return loadRegions();
  });
}

/** Keeps the objects of unchanged regions, so that their subscribers do not run again. */
export async function loadRegions() {
  const [signal, { slide }] = [createLoadSignal(), state];
  if (!slide) return;
  await waitForWrites();
  const query = getSlideQuery();
  const { features } = await requestJson("slides/regions", {
    query,
    signal,
    retryAs: "The regions",
  });
  const currentRegions = new Map(state.regions.map((region) => [JSON.stringify(region), region]));
  /** @type {Region[]} */
  const regions = features.map(
    (/** @type {Region} */ region) => currentRegions.get(JSON.stringify(region)) ?? region,
  );
  const isUnchanged =
    regions.length === state.regions.length &&
    regions.every((region, index) => region === state.regions[index]);
  if (!isUnchanged) setState({ regions });
}

export function getSelectedRegion() {
  return state.regions.find(({ id }) => id === state.selectedRegionId);
}

/** @param {Geometry} geometry */
export function addRegion(geometry) {
  const names = new Set(state.regions.map(({ properties }) => properties.name));
  let number = state.regions.length + 1;
  while (names.has(`Region ${number}`)) number++;
  const id = createUuid();
  putRegion({ type: "Feature", id, geometry, properties: { name: `Region ${number}` } });
  pushUndo(() => removeRegions([id]));
  setState({ selectedRegionId: id, tab: "regions" });
}

/** @param {Region} region */
export function updateRegion(region) {
  const previousRegion = state.regions.find(({ id }) => id === region.id);
  if (previousRegion) pushUndo(() => putRegion(previousRegion));
  putRegion(region);
}

/** @param {Region} region */
export function deleteRegion(region) {
  pushUndo(() => putRegion(region));
  removeRegions([region.id]);
}

export function deleteSelectedRegion() {
  const region = getSelectedRegion();
  if (region) deleteRegion(region);
}

/** @param {Blob} body GeoJSON */
export async function importRegions(body) {
  const { slide } = state;
  /** @type {{features: Region[]}} */
  const { features } = await requestJson("slides/regions", { query: getSlideQuery(), body });
  if (state.slide !== slide) return;
  pushUndo(() => removeRegions(features.map(({ id }) => id)));
  await loadRegions();
}

/**
 * @param {Region} region
 * @param {boolean} isReviewed
 */
export function setRegionReviewed({ id }, isReviewed) {
  sendEdit(`jobs/${state.result?.id}/review/regions/${id}`, {
    method: isReviewed ? "PUT" : "DELETE",
  });
}

/** @param {Region} region */
function putRegion(region) {
  const { regions } = state;
  const index = regions.findIndex(({ id }) => id === region.id);
  setState({ regions: index < 0 ? [...regions, region] : regions.with(index, region) });
  sendEdit(`slides/regions/${region.id}`, {
    method: "PUT",
    query: getSlideQuery(),
    body: region,
  });
}

/** @param {string[]} regionIds */
function removeRegions(regionIds) {
  const removedIds = new Set(regionIds);
  setState({ regions: state.regions.filter(({ id }) => !removedIds.has(id)) });
  for (const id of regionIds) {
    sendEdit(`slides/regions/${id}`, { method: "DELETE", query: getSlideQuery() });
  }
}

/**
 * Reloads afterwards: the server repairs outlines, may refuse the edit, and has other tabs' edits.
 * @param {string} path
 * @param {import("../api/client.js").RequestOptions} options
 */
function sendEdit(path, options) {
  enqueueWrite(path, options).catch(showError);
  loadRegions().catch(showError);
}
