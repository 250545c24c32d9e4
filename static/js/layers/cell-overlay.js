// Draws cells as vectors at high magnification, from a bounding-box query.

import { requestJson } from "../api/client.js";
import { getLayerQuery, QUERY_KEYS } from "../results/cell-query.js";
import { setState, state, subscribe } from "../state.js";
import { showError } from "../util/alert.js";
import { createSignalFactory, debounce } from "../util/async.js";
import { boundsContain, computeBounds, getPolygons, tracePolygons } from "../util/polygon.js";
import { addCanvasOverlay } from "../viewport/canvas-overlay.js";
import { getScreenMpp, getView, onViewChange } from "../viewport/viewport.js";
import {
  createCellColorFunction,
  getCellGeometry,
  getCellLayer,
  getColorColumn,
} from "./cell-style.js";
import { getEffectiveOpacity } from "./layer-style.js";

/** @import { Bounds, Point } from "../api/types" */

/** Vector drawing threshold in µm per screen pixel; a view then contains a few thousand cells. */
const MAX_SCREEN_MPP = 0.8;
/** The margin that is prefetched for panning, as a fraction of the view's width. */
const PREFETCH_FRACTION = 1 / 6;

const createSignal = createSignalFactory();
/** @type {Bounds | null} The area of the latest request. */
let requestedBounds = null;
/** @type {Map<string, Path2D>} */
let pathsByColor = new Map();

export function initCellOverlay() {
  subscribe(["result"], () => setState({ vectorCells: null }));
  subscribe(["result", "layers", "showsOutlines", "colorBy", ...QUERY_KEYS], () => {
    requestedBounds = null;
    return loadCells();
  });
  onViewChange(debounce(() => loadCells().catch(showError), 80));
  subscribe(["vectorCells"], buildPaths);
  addCanvasOverlay(["vectorCells", "layerStyles", "hiddenClasses"], (context, { zoom }) => {
    context.globalAlpha = getEffectiveOpacity("cells");
    context.lineWidth = 1.5 / zoom;
    context.lineJoin = "round";
    for (const [color, path] of pathsByColor) {
      context.strokeStyle = color;
      context.stroke(path);
    }
  });
}

/** The nearest cell whose box's inscribed ellipse contains the point. @param {Point} point */
export function findCellAt([x, y]) {
  let nearestCell;
  let minDistance = 1;
  for (const cell of state.vectorCells ?? []) {
    const [x0, y0, x1, y1] = computeBounds(getPolygons(cell.geometry));
    const distance = Math.hypot((2 * x - x0 - x1) / (x1 - x0), (2 * y - y0 - y1) / (y1 - y0));
    if (distance <= minDistance) [nearestCell, minDistance] = [cell, distance];
  }
  return nearestCell;
}

async function loadCells() {
  const { result } = state;
  if (!result || !getCellLayer() || (getScreenMpp() ?? Infinity) > MAX_SCREEN_MPP) {
    createSignal();
    requestedBounds = null;
    return setState({ vectorCells: null });
  }
  const [x0, y0, x1, y1] = getView().bounds;
  if (
    requestedBounds &&
    boundsContain(requestedBounds, [x0, y0]) &&
    boundsContain(requestedBounds, [x1, y1])
  ) {
    return;
  }
  const margin = (x1 - x0) * PREFETCH_FRACTION;
  requestedBounds = [x0 - margin, y0 - margin, x1 + margin, y1 + margin];
  const { features } = await requestJson(`jobs/${result.id}/cells.geojson`, {
    query: {
      ...getLayerQuery("cells"),
      geometry: getCellGeometry(),
      // All measurements would double the response; the inspector requests those of one cell.
      measurements: getColorColumn()?.name ?? "score",
      bbox: requestedBounds.map(Math.round).join(","),
    },
    signal: createSignal(),
    retryAs: "The cells overlay",
  });
  setState({ vectorCells: features });
}

function buildPaths() {
  pathsByColor = new Map();
  const getColor = createCellColorFunction();
  for (const cell of state.vectorCells ?? []) {
    const color = `rgb(${getColor(cell)})`;
    pathsByColor.set(color, tracePolygons(getPolygons(cell.geometry), pathsByColor.get(color)));
  }
}
