// The label and remove tools, which turn clicks on the slide into corrections.

import { findCellAt } from "../layers/cell-overlay.js";
import { setState, state, subscribe } from "../state.js";
import { findElements } from "../util/dom.js";
import { boundsContain, computeBounds, computeCentre, getPolygons } from "../util/polygon.js";
import { clampToSlide, toSlidePoint, viewer } from "../viewport/viewport.js";
import { zoomToMagnification } from "../viewport/zoom-controls.js";
import { addCorrection, getActiveClassName } from "./review-store.js";

const REVIEW_MAGNIFICATION = 40;

export function initReviewTools() {
  subscribe(["result", "tool"], () => {
    const hasCells = Boolean(state.result?.summary.cells);
    for (const button of findElements("#tools .review-tool"))
      button.toggleAttribute("disabled", !hasCells);
    if (isReviewTool()) setState(hasCells ? { tab: "review" } : { tool: "select" });
  });
  viewer.addHandler("canvas-click", ({ quick, position }) => {
    if (!quick || !isReviewTool()) return;
    const point = clampToSlide(toSlidePoint(position));
    // Single cells cannot be picked while tiles draw them.
    if (!state.vectorCells) return zoomToMagnification(REVIEW_MAGNIFICATION, point);
    const className = state.tool === "label" ? getActiveClassName() : null;
    const cell = findCellAt(point);
    const bounds = cell && computeBounds(getPolygons(cell.geometry));
    const isCorrected =
      bounds &&
      state.review?.cells.some(({ bounds: other }) => boundsContain(other, computeCentre(bounds)));
    // A cell's centre is the position most likely to match that cell in another result.
    addCorrection(bounds && !isCorrected ? clampToSlide(computeCentre(bounds)) : point, className);
  });
}

function isReviewTool() {
  return state.tool === "label" || state.tool === "remove";
}
