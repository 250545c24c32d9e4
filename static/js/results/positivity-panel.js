// The Summary tab's immunohistochemistry section: DAB thresholds, the index and hotspots.

import { getCellLayer } from "../layers/cell-style.js";
import { setState, state, subscribe } from "../state.js";
import {
  createDefinitionList,
  createElement,
  getElement,
  replaceChildrenKeepingFocus,
} from "../util/dom.js";
import { formatCount, formatPercent } from "../util/format.js";
import { zoomToBounds } from "../viewport/viewport.js";
import { createHistogram } from "./histogram.js";
import { getPositivityRows } from "./statistics-table.js";

/** @import { Hotspot } from "../api/types" */

const DAB_STEP = 0.01;

const gradeCheckbox = getElement("grade-by-dab", HTMLInputElement);

export function initPositivityPanel() {
  gradeCheckbox.onchange = () =>
    setState({
      dabThresholds: gradeCheckbox.checked ? state.result?.summary.staining?.dab_thresholds : null,
    });
  subscribe(["result", "layers"], renderThresholds);
  subscribe(["summary"], () => {
    const { positivity, hotspots } = state.summary ?? {};
    getElement("positivity").replaceChildren(
      ...(positivity ? [createDefinitionList(getPositivityRows(positivity))] : []),
    );
    const buttons = (hotspots ?? positivity?.hotspots ?? []).map(createHotspotButton);
    replaceChildrenKeepingFocus(getElement("hotspot-list"), buttons);
  });
}

function renderThresholds() {
  const summary = state.result?.summary;
  const histogram = summary?.measurements?.dab_od?.histogram;
  const thresholds = state.dabThresholds ?? summary?.staining?.dab_thresholds;
  const gradeColors = getCellLayer()?.grade_colors;
  const container = getElement("dab-histogram");
  getElement("grade-option").hidden = !histogram || Boolean(summary?.positivity);
  gradeCheckbox.checked = state.dabThresholds !== null;
  if (!histogram || !thresholds || !gradeColors || !(summary?.positivity || state.dabThresholds)) {
    return container.replaceChildren();
  }
  container.replaceChildren(
    createElement("h3", {}, "Nuclear DAB: drag the thresholds"),
    createHistogram({
      histogram,
      axis: {
        min: Math.min(0, Math.floor(histogram.min / DAB_STEP) / (1 / DAB_STEP)),
        minThreshold: DAB_STEP,
        max: Math.min(3, Math.max(histogram.max, thresholds[2] + 0.1)),
        step: DAB_STEP,
      },
      labels: ["1+ from", "2+ from", "3+ from"],
      values: thresholds,
      getBarColor: (value, values) =>
        gradeColors[values.filter((threshold) => value >= threshold).length],
      onChange: (dabThresholds) => setState({ dabThresholds }),
    }),
  );
}

/**
 * @param {Hotspot} hotspot
 * @param {number} index
 */
function createHotspotButton({ bounds, percent, count }, index) {
  return createElement(
    "button",
    { id: `hotspot-${index}`, className: "list-button", onclick: () => zoomToBounds(bounds) },
    createElement("span", {}, `Hotspot ${index + 1}`),
    createElement("span", {}, `${formatPercent(percent)} of ${formatCount(count, "cell")}`),
  );
}
