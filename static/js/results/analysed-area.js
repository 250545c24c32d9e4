// Dims the slide outside the region that the selected result covers.

import { requestJson } from "../api/client.js";
import { state, subscribe } from "../state.js";
import { getPolygons, tracePolygons } from "../util/polygon.js";
import { addCanvasOverlay } from "../viewport/canvas-overlay.js";

/** @import { Region } from "../api/types" */

export function initAnalysedArea() {
  /** @type {Path2D[]} One for each feature, because features may overlap. */
  let paths = [];
  const redraw = addCanvasOverlay([], (context) => {
    if (paths.length === 0 || !state.slide) return;
    context.fillStyle = "#171b2248";
    context.fillRect(0, 0, state.slide.width, state.slide.height);
    Object.assign(context, { fillStyle: "black", globalCompositeOperation: "destination-out" });
    for (const path of paths) context.fill(path, "evenodd");
  });
  subscribe(["result"], async (signal) => {
    paths = [];
    redraw();
    if (!state.result?.summary.regions.length) return;
    /** @type {{features: Region[]}} */
    const { features } = await requestJson(`jobs/${state.result.id}/region.geojson`, {
      signal,
      retryAs: "The analysed region",
    });
    paths = features
      .filter(({ geometry }) => geometry)
      .map(({ geometry }) => tracePolygons(getPolygons(geometry)));
    redraw();
  });
}
