// The OpenSeadragon viewer, and conversions between screen and slide coordinates.

import { state } from "../state.js";
import { getElement } from "../util/dom.js";

/** @import { Bounds, Point } from "../api/types" */

/** @typedef {{bounds: Bounds, zoom: number}} View `zoom` is screen pixels per slide pixel. */

/** The largest setTimeout delay: tile-source.js retries a tile until it loads. */
const TILE_TIMEOUT_MS = 2 ** 31 - 1;

export const viewer = OpenSeadragon({
  element: getElement("viewport"),
  drawer: "canvas",
  showNavigationControl: false,
  keyboardNavEnabled: false,
  animationTime: 0.4,
  maxZoomPixelRatio: 6,
  timeout: TILE_TIMEOUT_MS,
  gestureSettingsMouse: { clickToZoom: false, dblClickToZoom: true },
});

/** @returns {View} */
export function getView() {
  const { x, y, width, height } = viewer.viewport.getBounds(true);
  const scale = state.slide?.width ?? 1;
  return {
    bounds: [x * scale, y * scale, (x + width) * scale, (y + height) * scale],
    zoom: viewer.viewport.getContainerSize().x / (width * scale),
  };
}

/**
 * @param {{x: number, y: number}} position In screen pixels from the viewport's corner.
 * @returns {Point}
 */
export function toSlidePoint({ x, y }) {
  const { bounds, zoom } = getView();
  return [bounds[0] + x / zoom, bounds[1] + y / zoom];
}

/**
 * Clamps to the slide, and rounds to 0.01 px.
 * @param {Point} point
 * @returns {Point}
 */
export function clampToSlide([x, y]) {
  /** @type {(value: number, max?: number) => number} */
  const clamp = (value, max = 0) => Math.round(Math.min(Math.max(value, 0), max) * 100) / 100;
  return [clamp(x, state.slide?.width), clamp(y, state.slide?.height)];
}

/** The result's pixel size takes precedence, because the `mpp` option overrides the slide's. */
export function getSlideMpp() {
  return state.result?.summary.slide.mpp_x ?? state.slide?.mpp ?? null;
}

/** Microns per screen pixel, or null if the pixel size is unknown. */
export function getScreenMpp() {
  const mpp = getSlideMpp();
  return mpp && mpp / getView().zoom;
}

/** Fits `bounds` into the view, with a margin. @param {Bounds} bounds */
export function zoomToBounds(bounds) {
  const [x0, y0, x1, y1] = bounds.map((value) => value / (state.slide?.width ?? 1));
  const margin = Math.max(x1 - x0, y1 - y0) / 8;
  viewer.viewport.fitBoundsWithConstraints(
    new OpenSeadragon.Rect(x0 - margin, y0 - margin, x1 - x0 + 2 * margin, y1 - y0 + 2 * margin),
  );
}

/** @param {number} factor */
export function zoomBy(factor) {
  viewer.viewport.zoomBy(factor).applyConstraints();
}

/**
 * @param {number} x As a fraction of the view's width.
 * @param {number} y As a fraction of the view's height.
 */
export function panBy(x, y) {
  const { width, height } = viewer.viewport.getBounds();
  viewer.viewport.panBy(new OpenSeadragon.Point(x * width, y * height)).applyConstraints();
}

/** @param {() => void} listener */
export function onViewChange(listener) {
  viewer.addHandler("viewport-change", listener);
  viewer.addHandler("after-resize", listener);
}
