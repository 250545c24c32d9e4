// A batch's counts as a sortable table, whose rows open their slides.

import { createElement, getElement, replaceChildrenKeepingFocus } from "../util/dom.js";
import { formatDecimal, formatInteger, formatPercent } from "../util/format.js";
import { buildFragment } from "../util/url-state.js";

/** @typedef {Record<string, string>} Row */
/** @typedef {{name: string, label: string, formatNumber?: (value: number) => string}} Column */

/** Sorting applies to all rows, and this many of them are displayed. */
const MAX_DISPLAYED_ROWS = 2000;

/** @type {Column[]} */
const COLUMNS = [
  { name: "slide", label: "Slide" },
  { name: "sample_id", label: "Sample" },
  { name: "status", label: "Status" },
  { name: "verdict", label: "Quality" },
  { name: "cells", label: "Cells", formatNumber: formatInteger },
  { name: "cells_per_mm2", label: "Cells/mm²", formatNumber: formatInteger },
  { name: "tissue_mm2", label: "Tissue mm²", formatNumber: formatDecimal },
  { name: "positive_percent", label: "Positive", formatNumber: formatPercent },
  { name: "h_score", label: "H-score", formatNumber: formatInteger },
  { name: "error", label: "Error" },
];

const collator = new Intl.Collator(undefined, { numeric: true });
/** @type {{column: Column, direction: number} | null} */
let order = null;

/** Columns without any value are omitted. @param {Row[]} rows */
export function renderCohortTable(rows) {
  const columns = COLUMNS.filter(({ name }) => rows.some((row) => row[name]));
  const headers = columns.map((column) => createHeader(column, rows));
  const bodyRows = rows
    .toSorted(compareRows)
    .slice(0, MAX_DISPLAYED_ROWS)
    .map((row) => createElement("tr", {}, ...columns.map((column) => createCell(column, row))));
  const caption = `The first ${formatInteger(MAX_DISPLAYED_ROWS)} of ${formatInteger(rows.length)} rows in this order`;
  replaceChildrenKeepingFocus(getElement("cohort-table"), [
    createElement("caption", { hidden: rows.length <= MAX_DISPLAYED_ROWS }, caption),
    createElement("thead", {}, createElement("tr", {}, ...headers)),
    createElement("tbody", {}, ...bodyRows),
  ]);
}

/**
 * Empty values sort last in both directions.
 * @param {Row} first
 * @param {Row} second
 */
function compareRows(first, second) {
  if (!order) return 0;
  const [a, b] = [first[order.column.name], second[order.column.name]];
  if (!a || !b) return Number(!a) - Number(!b);
  return (
    order.direction * (order.column.formatNumber ? Number(a) - Number(b) : collator.compare(a, b))
  );
}

/**
 * @param {Column} column
 * @param {Row[]} rows
 */
function createHeader(column, rows) {
  const direction = order?.column === column ? order.direction : 0;
  const onclick = () => {
    order = { column, direction: -direction || 1 };
    renderCohortTable(rows);
  };
  const button = createElement(
    "button",
    { id: `sort-${column.name}`, className: "ghost", onclick },
    column.label,
  );
  const ariaSort = ["descending", null, "ascending"][direction + 1];
  return createElement(
    "th",
    { scope: "col", className: column.formatNumber ? "" : "text", ariaSort },
    button,
  );
}

/**
 * @param {Column} column
 * @param {Row} row
 */
function createCell({ name, formatNumber }, row) {
  const value = row[name];
  if (formatNumber) return createElement("td", {}, value && formatNumber(Number(value)));
  const cell = createElement("td", { className: "text" }, value);
  if (name === "slide") {
    const href = buildFragment({ slide: value, scene: row.scene, job: row.job_id });
    cell.replaceChildren(createElement("a", { href }, value));
  } else if (name === "verdict" && value) {
    cell.replaceChildren(
      createElement("span", { className: `verdict ${value}`, title: row.quality_reasons }, value),
    );
  }
  return cell;
}
