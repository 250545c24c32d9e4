// Draws the regions, their names, the selected region's handles and the draft.

import { state } from "../state.js";
import { computeBounds, getPolygons, tracePolygons } from "../util/polygon.js";
import { addCanvasOverlay, drawLabel, strokeWithCasing } from "../viewport/canvas-overlay.js";
import { createHandles } from "./region-handles.js";

/** @import { Bounds, Geometry, Point } from "../api/types" */
/** @import { View } from "../viewport/viewport.js" */

const COLOR = "#ffffff";
const SELECTED_COLOR = "#ffd84d";
const MIN_LABELLED_WIDTH_PX = 30;
const HANDLE_RADII_PX = { vertex: 4, midpoint: 3, centre: 7 };

/** @type {WeakMap<Geometry, {path: Path2D, bounds: Bounds, topVertex: Point}>} */
const shapeCache = new WeakMap();

export function initRegionOverlay() {
  addCanvasOverlay(["regions", "selectedRegionId", "draftPolygons", "tool"], (context, view) => {
    const { regions, selectedRegionId, draftPolygons, tool } = state;
    for (const { id, geometry, properties } of regions) {
      const isEditable = id === selectedRegionId && tool === "select";
      if (isEditable && draftPolygons) continue;
      const { path, bounds, topVertex } = getShape(geometry);
      const color = id === selectedRegionId ? SELECTED_COLOR : COLOR;
      strokeWithCasing(context, path, color, view.zoom);
      if ((bounds[2] - bounds[0]) * view.zoom >= MIN_LABELLED_WIDTH_PX) {
        drawLabel(context, properties.name, topVertex, color, view.zoom);
      }
      if (isEditable) drawHandles(context, getPolygons(geometry), view);
    }
    if (!draftPolygons) return;
    strokeWithCasing(context, tracePolygons(draftPolygons), SELECTED_COLOR, view.zoom);
    if (tool === "polygon") drawDot(context, draftPolygons[0][0][0], 5 / view.zoom, view.zoom);
  });
}

/** @param {Geometry} geometry */
function getShape(geometry) {
  let shape = shapeCache.get(geometry);
  if (!shape) {
    const polygons = getPolygons(geometry);
    const topVertex = polygons.flat(2).reduce((top, vertex) => (vertex[1] < top[1] ? vertex : top));
    shape = { path: tracePolygons(polygons), bounds: computeBounds(polygons), topVertex };
    shapeCache.set(geometry, shape);
  }
  return shape;
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Point[][][]} polygons
 * @param {View} view
 */
function drawHandles(context, polygons, view) {
  for (const { kind, position } of createHandles(polygons, view)) {
    const radius = HANDLE_RADII_PX[kind] / view.zoom;
    drawDot(context, position, radius, view.zoom);
    if (kind !== "centre") continue;
    const [x, y] = position;
    const armLength = 0.6 * radius;
    context.stroke(
      new Path2D(`M${x - armLength} ${y}h${2 * armLength}M${x} ${y - armLength}v${2 * armLength}`),
    );
  }
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Point} centre
 * @param {number} radius
 * @param {number} zoom
 */
function drawDot(context, centre, radius, zoom) {
  Object.assign(context, {
    fillStyle: SELECTED_COLOR,
    strokeStyle: "#10141a",
    lineWidth: 1.5 / zoom,
  });
  context.beginPath();
  context.arc(...centre, radius, 0, 2 * Math.PI);
  context.fill();
  context.stroke();
}
