// The controls that only the cells layer has: shape, colour, and the score and range filters.

import { createHistogram } from "../results/histogram.js";
import { setState, state, subscribe } from "../state.js";
import {
  createElement,
  createSwatch,
  replaceChildrenKeepingFocus,
  setOptions,
} from "../util/dom.js";
import { formatColumnLabel, formatDecimal, formatInteger, GRADE_LABELS } from "../util/format.js";
import {
  CLASS_COLORING,
  GRADE_COLUMN,
  getCellLayer,
  getColorColumn,
  getColorRange,
  getValueColor,
} from "./cell-style.js";

/** @import { CellLayer } from "../api/types" */

export const cellControls = createElement("div", { className: "stack" });

export function initCellControls() {
  subscribe(["layers", "result", "colorBy"], () => {
    const layer = getCellLayer();
    const thresholds = state.result?.summary.models.detector?.thresholds;
    const controls = layer && [
      thresholds && createScoreField(thresholds),
      layer.has_outlines && createShapeField(),
      state.result && createColorField(layer),
      ...createColorLegend(layer),
    ];
    replaceChildrenKeepingFocus(
      cellControls,
      (controls ?? []).filter((control) => control instanceof Node),
    );
  });
}

/**
 * @param {Node | string} label
 * @param {HTMLElement} control
 */
function createField(label, control) {
  return createElement("label", { className: "field" }, createElement("span", {}, label), control);
}

/** @param {number[]} thresholds The lowest stored score of each class. */
function createScoreField(thresholds) {
  // The epsilon keeps a float32 value such as 0.29999998 from rounding down to 0.29.
  const min = String(Math.floor(Math.min(...thresholds) * 100 + 1e-3) / 100);
  const value = String(state.minScore ?? min);
  const slider = createElement("input", { type: "range", min, max: "1", step: "0.01", value });
  const label = new Text(`Score ≥ ${value}`);
  slider.id = "score-filter";
  slider.ariaLabel = "Score filter";
  slider.oninput = () => Object.assign(label, { data: `Score ≥ ${slider.value}` });
  slider.onchange = () =>
    setState({ minScore: slider.value === min ? null : slider.valueAsNumber });
  return createField(label, slider);
}

function createShapeField() {
  const select = createElement("select", { id: "cell-shape" });
  setOptions(
    select,
    [
      ["outline", "Outline"],
      ["box", "Box"],
    ],
    state.showsOutlines ? "outline" : "box",
  );
  select.onchange = () => setState({ showsOutlines: select.value === "outline" });
  return createField("Shape", select);
}

/** @param {CellLayer} layer */
function createColorField({ columns }) {
  const select = createElement("select", { id: "cell-color" });
  /** @type {[string, string][]} */
  const entries = columns.map(({ name, label }) => [name, formatColumnLabel(label)]);
  setOptions(
    select,
    [[CLASS_COLORING, "Class"], ...entries],
    getColorColumn()?.name ?? CLASS_COLORING,
  );
  // The range filter's sliders belong to the colour column, so it must not outlast that column.
  select.onchange = () => setState({ colorBy: select.value, rangeFilter: null });
  return createField("Colour by", select);
}

/** @param {CellLayer} layer */
function createColorLegend(layer) {
  const column = getColorColumn();
  if (!column)
    return [createRamp(layer, ["0", "cells/mm², zoomed out", formatInteger(layer.density_max)])];
  if (column.name === GRADE_COLUMN) {
    const items = GRADE_LABELS.map((label, grade) =>
      createElement(
        "span",
        { className: "checkbox-label" },
        createSwatch(layer.grade_colors[grade]),
        label,
      ),
    );
    return [createElement("div", { className: "legend" }, ...items)];
  }
  const rampLabels = getColorRange(column.name).map((value) => formatDecimal(value));
  return [createRamp(layer, rampLabels), createRangeFilter(column.name)];
}

/**
 * @param {CellLayer} layer
 * @param {string[]} labels
 */
function createRamp({ ramp }, labels) {
  const legend = createElement(
    "div",
    { className: "ramp note" },
    ...labels.map((text) => createElement("span", {}, text)),
  );
  legend.style.setProperty(
    "--gradient",
    `linear-gradient(to right, ${ramp.map((color) => `rgb(${color})`)})`,
  );
  return legend;
}

/** A slider at the end of the axis leaves that end of the range open. @param {string} column */
function createRangeFilter(column) {
  const histogram = state.result?.summary.measurements?.[column]?.histogram;
  if (!histogram || histogram.min >= histogram.max) return null;
  const step = 10 ** Math.floor(Math.log10((histogram.max - histogram.min) / 100));
  const [min, max] = [Math.floor(histogram.min / step), Math.ceil(histogram.max / step)].map(
    (stepCount) => Number((stepCount * step).toPrecision(10)),
  );
  return createHistogram({
    histogram,
    axis: { min, max, step },
    labels: ["From", "To"],
    values: [state.rangeFilter?.low ?? min, state.rangeFilter?.high ?? max],
    getBarColor: (value, [low, high]) =>
      low <= value && value <= high ? getValueColor(column, value) : null,
    onChange: ([low, high]) => {
      const range = { column, low: low > min ? low : null, high: high < max ? high : null };
      setState({ rangeFilter: range.low === null && range.high === null ? null : range });
    },
  });
}
