// The Review tab: the class to label with, both counts of each class, and the dataset download.

import { buildUrl } from "../api/transport.js";
import { setState, state, subscribe } from "../state.js";
import {
  createElement,
  createSwatch,
  getElement,
  replaceChildrenKeepingFocus,
} from "../util/dom.js";
import { formatCount, formatInteger } from "../util/format.js";
import {
  addUserClasses,
  CLASS_KEYS,
  getActiveClassName,
  getReviewClasses,
  migrateCorrections,
} from "./review-store.js";

/** @import { ModelClass } from "../api/types" */

const classInput = getElement("new-class", HTMLInputElement);
const datasetLink = getElement("download-dataset", HTMLAnchorElement);

export function initReviewPanel() {
  getElement("migrate-corrections").onclick = migrateCorrections;
  getElement("new-class-form").onsubmit = (event) => {
    event.preventDefault();
    const name = classInput.value.trim();
    if (!name) return;
    addUserClasses([name]);
    setState({ activeClass: name, tool: "label" });
    classInput.value = "";
  };
  subscribe(["review", "activeClass", ...CLASS_KEYS], () => {
    const { result, review } = state;
    const hasCells = Boolean(result?.summary.cells);
    getElement("review-content").hidden = !hasCells;
    getElement("no-review").hidden = hasCells;
    replaceChildrenKeepingFocus(
      getElement("review-classes"),
      getReviewClasses().map(createClassRow),
    );

    const outdatedCount = review?.outdated_correction_count ?? 0;
    getElement("outdated-corrections").hidden = outdatedCount === 0;
    getElement("outdated-text").textContent =
      `The slide's file has changed. Kept, but not applied: ${formatCount(outdatedCount, "correction")}.`;

    datasetLink.hidden = !(review?.threshold || review?.cells.some((cell) => cell.class !== null));
    datasetLink.href = buildUrl(`jobs/${result?.id}/review/dataset.tar`);
    datasetLink.download = `${state.slide?.name}.dataset.tar`;
  });
}

/** @param {ModelClass} modelClass */
function createClassRow({ name, color }) {
  const radio = createElement("input", {
    id: `review-class-${name}`,
    type: "radio",
    name: "review-class",
    checked: name === getActiveClassName(),
    onclick: () => setState({ activeClass: name, tool: "label" }),
  });
  const label = createElement(
    "label",
    { className: "checkbox-label" },
    radio,
    createSwatch(color),
    name,
  );
  const modelCount = state.result?.summary.cells?.by_class[name];
  const correctedCount = state.review && (state.review.by_class[name] ?? 0);
  const counts = [modelCount, correctedCount].map((count) =>
    createElement("td", {}, typeof count === "number" ? formatInteger(count) : "–"),
  );
  return createElement("tr", {}, createElement("th", { scope: "row" }, label), ...counts);
}
