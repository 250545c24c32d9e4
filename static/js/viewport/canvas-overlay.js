// Canvases over the slide, drawn in slide coordinates.

import { state, subscribe } from "../state.js";
import { createElement } from "../util/dom.js";
import { getView, onViewChange, viewer } from "./viewport.js";

/** @import { Point } from "../api/types" */
/** @import { State } from "../state.js" */
/** @import { View } from "./viewport.js" */

/**
 * Later overlays are stacked above earlier ones. Returns a function that redraws the canvas.
 * @param {(keyof State)[]} keys The state that `draw` reads.
 * @param {(context: CanvasRenderingContext2D, view: View) => void} draw
 */
export function addCanvasOverlay(keys, draw) {
  const canvas = createElement("canvas", { className: "canvas-overlay" });
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  viewer.canvas.append(canvas);
  const redraw = () => {
    const width = Math.round(canvas.clientWidth * devicePixelRatio);
    const height = Math.round(canvas.clientHeight * devicePixelRatio);
    if (canvas.width === width && canvas.height === height) context.reset();
    else Object.assign(canvas, { width, height });
    if (!state.slide) return;
    const view = getView();
    const scale = view.zoom * devicePixelRatio;
    context.setTransform(scale, 0, 0, scale, -view.bounds[0] * scale, -view.bounds[1] * scale);
    draw(context, view);
  };
  onViewChange(redraw);
  subscribe(["slide", ...keys], redraw);
  return redraw;
}

/**
 * Strokes `path` over a dark casing, which keeps it visible on any stain.
 * @param {CanvasRenderingContext2D} context
 * @param {Path2D} path
 * @param {string} color
 * @param {number} zoom
 */
export function strokeWithCasing(context, path, color, zoom) {
  Object.assign(context, { lineJoin: "round", strokeStyle: "#10141a", lineWidth: 4 / zoom });
  context.stroke(path);
  Object.assign(context, { strokeStyle: color, lineWidth: 2 / zoom });
  context.stroke(path);
}

/**
 * Draws `text` at a fixed screen size, above and to the right of `anchor`.
 * @param {CanvasRenderingContext2D} context
 * @param {string} text
 * @param {Point} anchor
 * @param {string} color
 * @param {number} zoom
 */
export function drawLabel(context, text, anchor, color, zoom) {
  context.save();
  context.translate(...anchor);
  context.scale(1 / zoom, 1 / zoom);
  context.font = "600 12px Inter, system-ui, sans-serif";
  context.fillStyle = "#10141ae0";
  context.beginPath();
  context.roundRect(-2, -26, context.measureText(text).width + 12, 19, 4);
  context.fill();
  context.fillStyle = color;
  context.fillText(text, 4, -12);
  context.restore();
}
