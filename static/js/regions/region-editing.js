// Selects a region by a click on its outline, and reshapes it by its handles.

import { setState, state } from "../state.js";
import { computeDistance, createGeometry, getPolygons, isNearOutline } from "../util/polygon.js";
import { clampToSlide, getView, toSlidePoint, viewer } from "../viewport/viewport.js";
import { createHandles } from "./region-handles.js";
import { getSelectedRegion, updateRegion } from "./region-store.js";

/** @import { Point } from "../api/types" */
/** @import { Handle } from "./region-handles.js" */

const HIT_RADIUS_PX = matchMedia("(pointer: coarse)").matches ? 20 : 8;

/** @type {Handle | undefined} */
let draggedHandle;

export function initRegionEditing() {
  viewer.addHandler("canvas-press", ({ position }) => {
    draggedHandle = findHandle(toSlidePoint(position));
  });
  viewer.addHandler("canvas-drag", (event) => {
    if (!draggedHandle) return;
    event.preventDefaultAction = true;
    setState({ draftPolygons: draggedHandle.moveTo(clampToSlide(toSlidePoint(event.position))) });
  });
  viewer.addHandler("canvas-drag-end", (event) => {
    const region = getSelectedRegion();
    if (!draggedHandle || !region || !state.draftPolygons) return;
    event.preventDefaultAction = true;
    updateRegion({ ...region, geometry: createGeometry(state.draftPolygons) });
    endDrag();
  });
  viewer.addHandler("canvas-pinch", () => draggedHandle && endDrag());
  viewer.addHandler("canvas-click", ({ quick, position }) => {
    if (!quick || state.tool !== "select") return;
    const [point, tolerance] = [toSlidePoint(position), HIT_RADIUS_PX / getView().zoom];
    const region = state.regions.findLast(({ geometry }) =>
      isNearOutline(getPolygons(geometry), point, tolerance),
    );
    if (region) setState({ selectedRegionId: region.id, tab: "regions" });
  });
}

function endDrag() {
  draggedHandle = undefined;
  setState({ draftPolygons: null });
}

/** @param {Point} point */
function findHandle(point) {
  const region = getSelectedRegion();
  if (!region || state.tool !== "select") return undefined;
  const view = getView();
  const getDistance = (/** @type {Handle} */ { position }) => computeDistance(position, point);
  return createHandles(getPolygons(region.geometry), view)
    .filter((handle) => getDistance(handle) * view.zoom <= HIT_RADIUS_PX)
    .sort((first, second) => getDistance(first) - getDistance(second))[0];
}
