// One region in the Regions tab: its name, area, counts and reviewed mark.

import { isCellFilterActive } from "../results/cell-query.js";
import { getPositivityRows, renderStatistics } from "../results/statistics-table.js";
import { setState, state } from "../state.js";
import { createDefinitionList, createElement, createIconButton, createNote } from "../util/dom.js";
import { formatArea, formatCount, formatInteger } from "../util/format.js";
import { computeArea, computeBounds, getPolygons } from "../util/polygon.js";
import { zoomToBounds } from "../viewport/viewport.js";
import { deleteRegion, setRegionReviewed, updateRegion } from "./region-store.js";

/** @import { Region, RegionStatistics } from "../api/types" */

export class RegionCard {
  #region;
  #nameInput = createElement("input", {
    type: "text",
    className: "grow",
    ariaLabel: "Region name",
    maxLength: 200,
  });
  #countElement = createElement("span", { className: "grow region-count" });
  #areaElement = createElement("span", {
    className: "note region-area",
    title: "The region's area",
  });
  #correctedElement = createElement("div", { className: "region-corrected" });
  #details = createElement("div", { className: "stack region-details" });
  #reviewedCheckbox = createElement("input", { type: "checkbox" });
  #reviewedLabel = createElement(
    "label",
    { className: "checkbox-label" },
    this.#reviewedCheckbox,
    "Fully reviewed",
  );
  /** @type {number | undefined} */
  #modelCount;
  #isFullyAnalysed = false;

  /** @param {Region} region */
  constructor(region) {
    this.#region = region;
    this.#nameInput.onchange = () => this.#rename();
    this.#reviewedCheckbox.onchange = () =>
      setRegionReviewed(this.#region, this.#reviewedCheckbox.checked);
    const header = createElement(
      "div",
      { className: "row" },
      this.#nameInput,
      createIconButton("locate", "Go to region", () =>
        zoomToBounds(computeBounds(getPolygons(this.#region.geometry))),
      ),
      createIconButton("trash", "Delete region", () => deleteRegion(this.#region)),
    );
    this.element = createElement(
      "li",
      { className: "card stack region", onclick: () => setState({ selectedRegionId: region.id }) },
      header,
      createElement("div", { className: "row" }, this.#countElement, this.#areaElement),
      this.#correctedElement,
      this.#details,
      this.#reviewedLabel,
    );
  }

  /** @param {Region} region */
  setRegion(region) {
    // A reload of the same region must not overwrite a name that is being typed.
    if (region.properties.name !== this.#region.properties.name || !this.#nameInput.value)
      this.#nameInput.value = region.properties.name;
    this.#region = region;
    this.#reviewedCheckbox.checked = Boolean(region.properties.reviewed);
  }

  /** Corrections ignore the cell filter, so they are shown only without one. */
  renderReview() {
    const countChange = state.review?.region_count_changes[this.#region.id];
    const modelCount = isCellFilterActive() ? undefined : this.#modelCount;
    this.#correctedElement.textContent =
      countChange && modelCount !== undefined
        ? `${formatInteger(modelCount + countChange)} with your corrections`
        : "";
    const canMark = modelCount !== undefined && this.#isFullyAnalysed;
    this.#reviewedLabel.hidden = !state.review || !(canMark || this.#reviewedCheckbox.checked);
  }

  /** @param {string} text Displayed instead of a count. */
  setStatus(text) {
    const areaMm2 = this.#computeAreaMm2();
    this.#areaElement.textContent = areaMm2 === null ? "" : formatArea(areaMm2);
    this.#countElement.textContent = text;
    this.#details.replaceChildren();
    this.#modelCount = undefined;
    this.renderReview();
  }

  /** @param {RegionStatistics} statistics */
  setStatistics(statistics) {
    const analysedFraction = statistics.analysed_fraction;
    if (analysedFraction === 0) return this.setStatus("Not analysed");
    const count = statistics.cells
      ? formatCount(statistics.cells.count, "cell")
      : "Cells not counted";
    const percent = Math.floor(100 * analysedFraction) || "under 1";
    this.#isFullyAnalysed = analysedFraction > 0.999;
    this.setStatus(this.#isFullyAnalysed ? count : `${count} in the ${percent}% analysed`);
    this.#modelCount = statistics.cells?.count;
    this.renderReview();
    if (statistics.positivity)
      this.#details.append(createDefinitionList(getPositivityRows(statistics.positivity)));
    this.#details.append(renderStatistics(statistics));
    if (isCellFilterActive())
      this.#details.append(createNote("Only the cells that pass the filter in Layers."));
  }

  #computeAreaMm2() {
    const mpp = state.result?.summary.slide.mpp ?? state.slide?.mpp;
    return mpp ? computeArea(getPolygons(this.#region.geometry)) * (mpp / 1000) ** 2 : null;
  }

  #rename() {
    const name = this.#nameInput.value.trim();
    if (name) updateRegion({ ...this.#region, properties: { ...this.#region.properties, name } });
    else this.#nameInput.value = this.#region.properties.name;
  }
}
