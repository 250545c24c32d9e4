// The Layers tab: visibility, opacity and class checkboxes for each layer.

import { setState, state, subscribe } from "../state.js";
import {
  createElement,
  createSwatch,
  getElement,
  replaceChildrenKeepingFocus,
} from "../util/dom.js";
import { capitalise } from "../util/format.js";
import { cellControls } from "./cell-controls.js";
import { getLayerStyle, updateLayerStyle } from "./layer-style.js";

/** @import { Layer, ModelClass } from "../api/types" */

/** @type {Map<string, HTMLInputElement>} By layer name. */
const visibilityCheckboxes = new Map();

export function initLayerControls() {
  subscribe(["layers"], () => {
    visibilityCheckboxes.clear();
    replaceChildrenKeepingFocus(getElement("layers"), state.layers.map(createLayerCard));
  });
  subscribe(["layerStyles"], () => {
    for (const [name, checkbox] of visibilityCheckboxes) {
      checkbox.checked = getLayerStyle(name).isVisible;
    }
  });
}

/** @param {Layer} layer */
function createLayerCard(layer) {
  const { name, classes } = layer;
  const { isVisible, opacity } = getLayerStyle(name);
  const checkbox = createElement("input", {
    id: `${name}-visible`,
    type: "checkbox",
    checked: isVisible,
  });
  checkbox.oninput = () => updateLayerStyle(name, { isVisible: checkbox.checked });
  visibilityCheckboxes.set(name, checkbox);
  const slider = createElement("input", {
    id: `${name}-opacity`,
    type: "range",
    max: "1",
    step: "0.05",
    value: String(opacity),
    ariaLabel: `${capitalise(name)} opacity`,
    title: "Opacity",
  });
  slider.oninput = () => updateLayerStyle(name, { opacity: slider.valueAsNumber });

  const title = createElement("label", { className: "checkbox-label" }, checkbox, capitalise(name));
  const legend = createElement("div", { className: "legend" });
  if (classes.length === 1 && name !== "cells") title.append(createSwatch(classes[0].color));
  else legend.append(...classes.map((modelClass) => createClassCheckbox(name, modelClass)));
  return createElement(
    "div",
    { className: "card stack" },
    createElement("div", { className: "field layer-header" }, title, slider),
    legend,
    ...(name === "cells" ? [cellControls] : []),
  );
}

/**
 * @param {string} layerName
 * @param {ModelClass} modelClass
 */
function createClassCheckbox(layerName, { name, color }) {
  const checked = !state.hiddenClasses[layerName]?.includes(name);
  const checkbox = createElement("input", {
    id: `${layerName}-class-${name}`,
    type: "checkbox",
    checked,
  });
  checkbox.oninput = () => {
    const otherNames = state.hiddenClasses[layerName]?.filter((hidden) => hidden !== name) ?? [];
    const names = checkbox.checked ? otherNames : [...otherNames, name];
    setState({ hiddenClasses: { ...state.hiddenClasses, [layerName]: names } });
  };
  return createElement(
    "label",
    { className: "checkbox-label" },
    checkbox,
    createSwatch(color),
    name,
  );
}
