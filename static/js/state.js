// The application state, and subscriptions to its keys.

import { showError } from "./util/alert.js";
import { createSignalFactory } from "./util/async.js";

/** @import { CellFeature, Classifier, Job, Layer, Point, Region, Result, Review, Slide, Summary } from "./api/types" */

/**
 * @typedef {object} State
 * @property {Slide | null} slide
 * @property {Job[]} jobs The slide's jobs, newest first.
 * @property {Job | null} job The selected job; replaced at each progress update.
 * @property {Result | null} result The selected job, if it is done and its slide is unchanged.
 * @property {Layer[]} layers The layers of `job`.
 * @property {Record<string, {isVisible: boolean, opacity: number}>} layerStyles By layer name.
 * @property {Record<string, string[]>} hiddenClasses By layer name.
 * @property {number | null} minScore
 * @property {{column: string, low: number | null, high: number | null} | null} rangeFilter
 * @property {number[] | null} dabThresholds If set, they replace the job's and grade its cells.
 * @property {Summary | null} summary The summary of `result` under the filters and thresholds.
 * @property {string | null} colorBy A column's name or "class"; null selects the default.
 * @property {boolean} showsOutlines
 * @property {Point | null} inspectedPoint
 * @property {CellFeature[] | null} vectorCells The cells near the view; null while tiles show them.
 * @property {Region[]} regions
 * @property {string | null} selectedRegionId
 * @property {Point[][][] | null} draftPolygons The shape that is being drawn.
 * @property {Review | null} review The slide's corrections, applied to `result`.
 * @property {number} correctionRevision Incremented at each edit to the corrections.
 * @property {string[]} userClasses The class names that the user has labelled with or added.
 * @property {string | null} activeClass The class that the label tool assigns.
 * @property {Classifier[]} classifiers The saved ones.
 * @property {boolean} isTeaching
 * @property {string | null} baseClassifierName The saved classifier that fits continue from.
 * @property {Classifier | null} draft The classifier that is fitted on the current labels.
 * @property {string | null} draftError Why there is no draft.
 * @property {string | null} appliedDraftName The draft that `layers` describes, and that queries use.
 * @property {string} tool
 * @property {string} tab
 * @property {number} reconnectCount Incremented when requests succeed again after a failure.
 */

/** The values that apply to one job, and are reset when another is selected. */
export const DEFAULT_JOB_STATE = {
  layers: [],
  hiddenClasses: {},
  minScore: null,
  rangeFilter: null,
  dabThresholds: null,
  draft: null,
  draftError: null,
  appliedDraftName: null,
};

/** @type {State} */
const current = {
  ...DEFAULT_JOB_STATE,
  slide: null,
  jobs: [],
  job: null,
  result: null,
  summary: null,
  colorBy: null,
  showsOutlines: true,
  inspectedPoint: null,
  layerStyles: {},
  vectorCells: null,
  regions: [],
  selectedRegionId: null,
  draftPolygons: null,
  review: null,
  correctionRevision: 0,
  userClasses: [],
  activeClass: null,
  classifiers: [],
  isTeaching: false,
  baseClassifierName: null,
  tool: "select",
  tab: "summary",
  reconnectCount: 0,
};

/** @type {Readonly<State>} */
export const state = current;

/** @type {{keys: readonly string[], run: () => void}[]} */
const subscriptions = [];
/** @type {Set<() => void>} */
const pendingRuns = new Set();

/**
 * Subscribers run in a microtask, so they see all changes of one event together.
 * @param {Partial<State>} changes
 */
export function setState(changes) {
  const changedKeys = Object.keys(changes).filter(
    (key) => Reflect.get(changes, key) !== Reflect.get(current, key),
  );
  Object.assign(current, changes);
  for (const { keys, run } of subscriptions) {
    if (keys.some((key) => changedKeys.includes(key))) scheduleRun(run);
  }
}

/**
 * Runs `listener` once, and after each change of `keys`. Each run aborts the previous run's signal.
 * @param {readonly (keyof State)[]} keys
 * @param {(signal: AbortSignal) => unknown} listener
 */
export function subscribe(keys, listener) {
  const createSignal = createSignalFactory();
  const run = async () => {
    try {
      await listener(createSignal());
    } catch (error) {
      showError(error);
    }
  };
  subscriptions.push({ keys, run });
  scheduleRun(run);
}

/** @param {() => void} run */
function scheduleRun(run) {
  pendingRuns.add(run);
  queueMicrotask(() => pendingRuns.delete(run) && run());
}

/** The query parameters that identify the open slide. */
export function getSlideQuery() {
  return { path: state.slide?.path, scene: state.slide?.scene };
}
