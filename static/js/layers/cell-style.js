// The shape and colour of cells, for the server's tiles and for the vectors alike.

import { state } from "../state.js";

/** @import { CellFeature, CellLayer } from "../api/types" */

export const CLASS_COLORING = "class";
export const GRADE_COLUMN = "intensity";
/** A ramp is drawn in this many steps, so that cells share few canvas paths. */
const RAMP_STEP_COUNT = 48;

export function getCellLayer() {
  return /** @type {CellLayer | undefined} */ (state.layers.find(({ name }) => name === "cells"));
}

export function getCellGeometry() {
  return state.showsOutlines && getCellLayer()?.has_outlines ? "outline" : null;
}

/** The column that colours cells, or undefined for their class. Graded cells default to their grade. */
export function getColorColumn() {
  const columnName = state.colorBy ?? GRADE_COLUMN;
  const column = getCellLayer()?.columns.find(({ name }) => name === columnName);
  // `state.layers` lags behind a change of `dabThresholds` by one request.
  const isGraded = state.dabThresholds || state.result?.summary.positivity;
  return (columnName === GRADE_COLUMN ? isGraded : state.result) ? column : undefined;
}

/** The values at the ends of the ramp; they do not follow the filter. @param {string} columnName */
export function getColorRange(columnName) {
  if (columnName === GRADE_COLUMN) return [0, 3];
  const quantiles = state.result?.summary.measurements?.[columnName]?.quantiles;
  return quantiles ? [quantiles.p5, quantiles.p95] : [0, 1];
}

export function getCellStyleQuery() {
  const column = getColorColumn();
  return {
    geometry: getCellGeometry(),
    color_by: column?.name,
    color_range: column && getColorRange(column.name).join(".."),
  };
}

/**
 * @param {string} columnName
 * @param {number} value
 */
export function getValueColor(columnName, value) {
  const layer = getCellLayer();
  const stops = (columnName === GRADE_COLUMN ? layer?.grade_colors : layer?.ramp) ?? [[0, 0, 0]];
  const [low, high] = getColorRange(columnName);
  const fraction = Math.min(1, Math.max(0, (value - low) / (high - low) || 0));
  const position = (Math.round(fraction * RAMP_STEP_COUNT) / RAMP_STEP_COUNT) * (stops.length - 1);
  const [start, end] = [stops[Math.floor(position)], stops[Math.ceil(position)]];
  return start.map((channel, index) =>
    Math.round(channel + (end[index] - channel) * (position % 1)),
  );
}

/** @returns {(cell: CellFeature) => number[]} */
export function createCellColorFunction() {
  const column = getColorColumn();
  return ({ properties }) =>
    column
      ? getValueColor(column.name, properties.measurements[column.label])
      : properties.classification.color;
}
