// The slide's corrections, and their effect on the selected result.

import { requestJson } from "../api/client.js";
import { createUuid, enqueueWrite, waitForWrites } from "../api/write-queue.js";
import { loadRegions } from "../regions/region-store.js";
import { pushUndo } from "../shell/undo.js";
import { getSlideQuery, setState, state, subscribe } from "../state.js";
import { showError } from "../util/alert.js";

/** @import { ModelClass, Point } from "../api/types" */

/** For the user's own classes; distinct from each other and from H&E and DAB. */
const CLASS_PALETTE = [
  [255, 196, 0],
  [0, 200, 255],
  [255, 96, 32],
  [255, 255, 255],
  [170, 255, 0],
  [64, 96, 255],
  [255, 128, 220],
  [0, 150, 136],
];

/** The state keys that `getReviewClasses` reads. */
export const CLASS_KEYS = /** @type {const} */ ([
  "result",
  "userClasses",
  "classifiers",
  "baseClassifierName",
]);

export function initReviewStore() {
  subscribe(["slide"], async (signal) => {
    if (!state.slide) return;
    const query = getSlideQuery();
    /** @type {{class: string | null}[]} */
    const corrections = await requestJson("slides/corrections", {
      query,
      signal,
      retryAs: "The corrections",
    });
    addUserClasses(corrections.flatMap((correction) => correction.class ?? []));
  });
  subscribe(["result"], () => setState({ review: null }));
  subscribe(["result", "regions", "correctionRevision"], async (signal) => {
    const { result } = state;
    if (!result?.summary.cells) return;
    await waitForWrites();
    const review = await requestJson(`jobs/${result.id}/review`, {
      signal,
      retryAs: "The corrections",
    });
    setState({ review });
  });
}

/** The classes of the result and of the base classifier, then the user's. @returns {ModelClass[]} */
export function getReviewClasses() {
  const { classifier, detector } = state.result?.summary.models ?? {};
  const base = state.classifiers.find(({ name }) => name === state.baseClassifierName);
  const knownClasses = [classifier ?? detector, base].flatMap((model) => model?.classes ?? []);
  const colors = new Map(knownClasses.map(({ name, color }) => [name, color]));
  for (const name of state.userClasses.filter((name) => !colors.has(name))) {
    const usedColors = [...colors.values()].map(String);
    const unusedColor = CLASS_PALETTE.find((color) => !usedColors.includes(String(color)));
    colors.set(name, unusedColor ?? CLASS_PALETTE[colors.size % CLASS_PALETTE.length]);
  }
  return Array.from(colors, ([name, color]) => ({ name, color }));
}

export function getActiveClassName() {
  const names = getReviewClasses().map(({ name }) => name);
  return names.find((name) => name === state.activeClass) ?? names[0];
}

/** @param {string[]} names */
export function addUserClasses(names) {
  setState({ userClasses: [...new Set([...state.userClasses, ...names])] });
}

/**
 * @param {Point} position
 * @param {string | null} className Null removes the cell.
 */
export function addCorrection([x, y], className) {
  const path = `slides/corrections/${createUuid()}`;
  const query = getSlideQuery();
  sendEdit(path, { method: "PUT", query, body: { x, y, class: className } });
  pushUndo(() => sendEdit(path, { method: "DELETE", query }));
}

export function migrateCorrections() {
  sendEdit("slides/migrate-corrections", { method: "POST", query: getSlideQuery() });
  loadRegions().catch(showError);
}

/**
 * @param {string} path
 * @param {import("../api/client.js").RequestOptions} options
 */
function sendEdit(path, options) {
  enqueueWrite(path, options).catch(showError);
  setState({ correctionRevision: state.correctionRevision + 1 });
}
