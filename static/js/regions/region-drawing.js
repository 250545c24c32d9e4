// The rectangle, polygon and freehand tools. A draft never changes an existing region.

import { setState, state, subscribe } from "../state.js";
import { getElement } from "../util/dom.js";
import {
  computeBounds,
  computeDistance,
  createGeometry,
  createRectangleRing,
  simplifyLine,
} from "../util/polygon.js";
import { clampToSlide, getView, toSlidePoint, viewer } from "../viewport/viewport.js";
import { addRegion } from "./region-store.js";

/** @import { Point } from "../api/types" */

/** In screen pixels. A smaller shape is an accidental click. */
const MIN_EXTENT_PX = 6;
const CLOSE_DISTANCE_PX = 10;
const SIMPLIFY_TOLERANCE_PX = 1;

/** @type {Point[]} */
let points = [];

export function initRegionDrawing() {
  subscribe(["tool", "slide"], discardDraft);
  getElement("region-from-view").onclick = addRegionFromView;
  const element = getElement("viewport");
  element.addEventListener("pointerdown", handlePointerDown, { capture: true });
  element.addEventListener("pointermove", previewPolygonEdge, { capture: true });
  viewer.addHandler("canvas-drag", (event) => {
    if (!isDragTool()) return;
    event.preventDefaultAction = true;
    if (points.length === 0) return;
    points.push(clampToSlide(toSlidePoint(event.position)));
    setState({ draftPolygons: [[buildRing()]] });
  });
  viewer.addHandler("canvas-drag-end", (event) => {
    if (!isDragTool()) return;
    event.preventDefaultAction = true;
    if (points.length > 0) commitRing(buildRing());
  });
  viewer.addHandler("canvas-click", ({ quick, position }) => {
    if (quick && state.tool === "polygon") addVertex(clampToSlide(toSlidePoint(position)));
  });
  viewer.addHandler("canvas-double-click", (event) => {
    if (state.tool !== "select") event.preventDefaultAction = true;
  });
}

export function addRegionFromView() {
  if (!state.slide) return;
  const [x0, y0, x1, y1] = getView().bounds;
  commitRing(createRectangleRing([...clampToSlide([x0, y0]), ...clampToSlide([x1, y1])]));
}

export function finishPolygon() {
  if (state.tool === "polygon" && points.length >= 3) commitRing([...points, points[0]]);
}

function isDragTool() {
  return state.tool === "rectangle" || state.tool === "freehand";
}

/** @param {PointerEvent} event */
function getPointerPosition({ clientX, clientY }) {
  const { left, top } = getElement("viewport").getBoundingClientRect();
  return clampToSlide(toSlidePoint({ x: clientX - left, y: clientY - top }));
}

/** @param {PointerEvent} event */
function handlePointerDown(event) {
  if (!isDragTool()) return;
  // A second finger starts a pinch, which zooms and must not draw.
  discardDraft();
  if (event.isPrimary) points = [getPointerPosition(event)];
}

/** @param {PointerEvent} event */
function previewPolygonEdge(event) {
  if (state.tool !== "polygon" || points.length === 0) return;
  setState({ draftPolygons: [[[...points, getPointerPosition(event)]]] });
}

/** A click on the first or the last vertex finishes the polygon. @param {Point} point */
function addVertex(point) {
  const endVertices = points.length > 0 ? [points[0], points[points.length - 1]] : [];
  const tolerance = CLOSE_DISTANCE_PX / getView().zoom;
  if (endVertices.some((vertex) => computeDistance(vertex, point) < tolerance))
    return finishPolygon();
  points.push(point);
  setState({ draftPolygons: [[[...points]]] });
}

function buildRing() {
  if (state.tool === "freehand") {
    return [...simplifyLine(points, SIMPLIFY_TOLERANCE_PX / getView().zoom), points[0]];
  }
  return createRectangleRing(computeBounds([[[points[0], points[points.length - 1]]]]));
}

/** @param {Point[]} ring */
function commitRing(ring) {
  discardDraft();
  const [x0, y0, x1, y1] = computeBounds([[ring]]);
  if (ring.length < 4 || Math.min(x1 - x0, y1 - y0) * getView().zoom < MIN_EXTENT_PX) return;
  setState({ tool: "select" });
  addRegion(createGeometry([[ring]]));
}

function discardDraft() {
  points = [];
  setState({ draftPolygons: null });
}
