// Renders counts, densities and areas as a definition list.

import { createDefinitionList } from "../util/dom.js";
import {
  formatArea,
  formatDensity,
  formatInteger,
  formatPercent,
  GRADE_LABELS,
} from "../util/format.js";

/** @import { Positivity, Statistics } from "../api/types" */
/** @import { DefinitionRow } from "../util/dom.js" */

/** @param {Statistics} statistics */
export function renderStatistics({ tissue, artefacts, cells, clean, unread }) {
  /** @type {DefinitionRow[]} */
  const rows = [];
  if (cells) {
    rows.push(["Cells", formatInteger(cells.count)]);
    const classCounts = Object.entries(cells.by_class);
    for (const [name, count] of classCounts.length > 1 ? classCounts : []) {
      rows.push([name, formatInteger(count), "subtotal"]);
    }
  }
  rows.push(["Tissue", formatArea(tissue.area_mm2)]);
  if (cells && cells.per_mm2 !== null)
    rows.push(["Density in tissue", formatDensity(cells.per_mm2)]);
  if (artefacts) {
    rows.push(["Artefacts on tissue", formatArea(artefacts.area_mm2)]);
    for (const [name, areaMm2] of Object.entries(artefacts.by_class)) {
      if (areaMm2 > 0) rows.push([name, formatArea(areaMm2), "subtotal"]);
    }
    for (const name of artefacts.not_assessed) rows.push([name, "not assessed", "subtotal"]);
  }
  if (clean && artefacts && artefacts.area_mm2 > 0) {
    rows.push(["Clear of artefacts", formatArea(clean.area_mm2)]);
    if (clean.count !== null) rows.push(["cells", formatInteger(clean.count), "subtotal"]);
    if (clean.per_mm2 !== null) rows.push(["density", formatDensity(clean.per_mm2), "subtotal"]);
  }
  if (unread.area_mm2 > 0) rows.push(["Damaged, not read", formatArea(unread.area_mm2)]);
  return createDefinitionList(rows);
}

/**
 * @param {Positivity} positivity
 * @returns {DefinitionRow[]}
 */
export function getPositivityRows({ percent, interval, h_score, by_intensity }) {
  if (percent === null || interval === null || h_score === null) return [];
  /** @type {DefinitionRow[]} */
  const gradeRows = GRADE_LABELS.map((label, grade) => [
    label,
    formatInteger(by_intensity[grade]),
    "subtotal",
  ]);
  return [
    ["Positive", formatPercent(percent)],
    ["95% interval", interval.map(formatPercent).join(" to "), "subtotal"],
    ...gradeRows,
    ["H-score", formatInteger(h_score)],
  ];
}
