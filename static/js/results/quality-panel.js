// The Summary tab's quality verdict and tissue fragments.

import { state, subscribe } from "../state.js";
import { createElement, createNote, getElement, replaceChildrenKeepingFocus } from "../util/dom.js";
import { formatArea, formatCount, formatErrorMessage, formatPercent } from "../util/format.js";
import { zoomToBounds } from "../viewport/viewport.js";

/** @import { Fragment, Quality } from "../api/types" */

export function initQualityPanel() {
  subscribe(["summary"], () => {
    const { quality, fragments } = state.summary ?? {};
    getElement("quality").replaceChildren(...(quality ? createVerdict(quality) : []));
    const hasSeveral = fragments && fragments.length > 1;
    replaceChildrenKeepingFocus(
      getElement("fragment-list"),
      hasSeveral
        ? [createElement("h3", {}, "Fragments"), ...fragments.map(createFragmentButton)]
        : [],
    );
  });
}

/** @param {Quality} quality */
function createVerdict({ verdict, usable_fraction, reasons, not_assessed }) {
  const row = createElement(
    "div",
    { className: "row" },
    "Quality",
    createElement("span", { className: `verdict ${verdict}` }, verdict),
    createElement(
      "span",
      { className: "note" },
      `${formatPercent(100 * usable_fraction)} of the tissue is usable`,
    ),
  );
  const messages = reasons.map(({ message }) =>
    createElement("p", { className: "message" }, formatErrorMessage(message)),
  );
  const omissions =
    not_assessed.length > 0
      ? [createNote(`Not assessed: ${not_assessed.join(", ").replaceAll("_", " ")}`)]
      : [];
  return [row, ...messages, ...omissions];
}

/** @param {Fragment} fragment */
function createFragmentButton({ id, bounds, tissue, cells }) {
  const figures = [formatArea(tissue.area_mm2), cells && formatCount(cells.count, "cell")];
  return createElement(
    "button",
    { id: `fragment-${id}`, className: "list-button", onclick: () => zoomToBounds(bounds) },
    createElement("span", {}, `Fragment ${id}`),
    createElement("span", {}, figures.filter(Boolean).join(" · ")),
  );
}
