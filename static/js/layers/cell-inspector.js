// Shows the class and the measurements of a clicked cell.

import { requestJson } from "../api/client.js";
import { getLayerQuery } from "../results/cell-query.js";
import { setState, state, subscribe } from "../state.js";
import {
  createDefinitionList,
  createElement,
  createIconButton,
  createSwatch,
  getElement,
} from "../util/dom.js";
import { formatColumnLabel, formatDecimal } from "../util/format.js";
import { computeBounds, getPolygons, tracePolygons } from "../util/polygon.js";
import { addCanvasOverlay, strokeWithCasing } from "../viewport/canvas-overlay.js";
import { toSlidePoint, viewer } from "../viewport/viewport.js";
import { findCellAt } from "./cell-overlay.js";
import { getCellGeometry } from "./cell-style.js";
import { getEffectiveOpacity } from "./layer-style.js";

/** @import { CellFeature } from "../api/types" */

const inspector = getElement("cell-inspector");

export function initCellInspector() {
  viewer.addHandler("canvas-click", ({ quick, position }) => {
    if (quick && state.tool === "select") setState({ inspectedPoint: toSlidePoint(position) });
  });
  subscribe(["result", "tool"], () => setState({ inspectedPoint: null }));
  // The cell is looked up again after each reload, so that its grade follows the thresholds.
  const keys = /** @type {const} */ (["inspectedPoint", "vectorCells", "layerStyles"]);
  let outline = new Path2D();
  subscribe(keys, async (signal) => {
    const point = getEffectiveOpacity("cells") > 0 ? state.inspectedPoint : null;
    const cell = state.result && point && findCellAt(point);
    outline = tracePolygons(cell ? getPolygons(cell.geometry) : []);
    const properties = cell && (await fetchProperties(cell, signal));
    inspector.hidden = !properties;
    if (properties) renderCell(properties);
  });
  addCanvasOverlay([...keys], (context, { zoom }) =>
    strokeWithCasing(context, outline, "white", zoom),
  );
}

/**
 * The overlay's cells have only the measurement that colours them.
 * @param {CellFeature} cell
 * @param {AbortSignal} signal
 */
async function fetchProperties({ geometry }, signal) {
  /** @type {{features: CellFeature[]}} */
  const { features } = await requestJson(`jobs/${state.result?.id}/cells.geojson`, {
    query: {
      ...getLayerQuery("cells"),
      geometry: getCellGeometry(),
      bbox: computeBounds(getPolygons(geometry)).join(","),
    },
    signal,
    retryAs: "The cell's measurements",
  });
  const text = JSON.stringify(geometry);
  return features.find((feature) => JSON.stringify(feature.geometry) === text)?.properties;
}

/** @param {CellFeature["properties"]} properties */
function renderCell({ classification, measurements }) {
  const header = createElement(
    "div",
    { className: "row" },
    createSwatch(classification.color),
    createElement("strong", { className: "grow" }, classification.name),
    createIconButton("close", "Close", () => setState({ inspectedPoint: null })),
  );
  const list = createDefinitionList(
    Object.entries(measurements).map(([label, value]) => [
      formatColumnLabel(label),
      formatDecimal(value),
    ]),
  );
  inspector.replaceChildren(header, list);
}
