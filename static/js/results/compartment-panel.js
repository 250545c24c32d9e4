// The Summary tab's statistics for each compartment.

import { state, subscribe } from "../state.js";
import { createDefinitionList, createElement, getElement } from "../util/dom.js";
import { getPositivityRows, renderStatistics } from "./statistics-table.js";

export function initCompartmentPanel() {
  subscribe(["summary"], () => {
    const cards = (state.summary?.compartments ?? []).map((compartment) =>
      createElement(
        "div",
        { className: "card stack" },
        createElement("h3", {}, compartment.name),
        renderStatistics(compartment),
        ...(compartment.positivity
          ? [createDefinitionList(getPositivityRows(compartment.positivity))]
          : []),
      ),
    );
    getElement("compartment-list").replaceChildren(...cards);
  });
}
