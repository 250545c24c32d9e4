// The headline and the Summary tab's statistics, under the filters and thresholds.

import { setState, state, subscribe } from "../state.js";
import { createElement, createNote, getElement } from "../util/dom.js";
import { formatArea, formatErrorMessage, formatInteger, formatPercent } from "../util/format.js";
import { fetchSummary, isCellFilterActive, QUERY_KEYS } from "./cell-query.js";
import { describeScope } from "./job-description.js";
import { renderStatistics } from "./statistics-table.js";

/** @import { Result, Summary } from "../api/types" */

export function initSummaryPanel() {
  subscribe(["result"], () => setState({ summary: null }));
  subscribe(["result", ...QUERY_KEYS], async (signal) => {
    const summary = state.result && (await fetchSummary(state.result, signal));
    if (!signal.aborted) setState({ summary });
  });
  subscribe(["summary"], () => {
    const { result, summary } = state;
    const warnings = (summary?.warnings ?? []).map((text) =>
      createElement("li", { className: "message" }, formatErrorMessage(text)),
    );
    getElement("warnings").replaceChildren(...warnings);
    getElement("headline").replaceChildren(
      ...(result && summary ? createHeadline(result, summary) : []),
    );
    getElement("statistics").replaceChildren(...(summary ? [renderStatistics(summary)] : []));
    if (summary && isCellFilterActive()) {
      getElement("statistics").append(createNote("Only the cells that pass the filter in Layers."));
    }
  });
  subscribe(["review", ...QUERY_KEYS], () => {
    const { review } = state;
    const count = Object.values(review?.by_class ?? {}).reduce((sum, value) => sum + value, 0);
    const isShown = review?.cells.length && !isCellFilterActive();
    getElement("corrected-count").textContent = isShown
      ? `${formatInteger(count)} with your corrections`
      : "";
  });
}

/**
 * @param {Result} result
 * @param {Summary} summary
 */
function createHeadline(result, { cells, tissue, positivity }) {
  const totalCount = formatInteger(result.summary.cells?.count ?? 0);
  const unit = isCellFilterActive() ? `of ${totalCount} cells` : "cells";
  const scope = result.summary.regions.length > 0 ? ` in ${describeScope(result)}` : "";
  const figures = [
    cells
      ? [formatInteger(cells.count), unit + scope]
      : [formatArea(tissue.area_mm2), `of tissue${scope}`],
  ];
  if (typeof positivity?.percent === "number")
    figures.push([formatPercent(positivity.percent), "positive"]);
  return figures.map(([value, label]) =>
    createElement(
      "p",
      {},
      createElement("strong", {}, value),
      createElement("span", {}, ` ${label}`),
    ),
  );
}
