// Each layer's visibility and opacity, which persist across jobs and slides.

import { areAllClassesHidden } from "../results/cell-query.js";
import { setState, state } from "../state.js";

const DEFAULT_STYLE = { isVisible: true, opacity: 0.9 };

/** @param {string} layerName */
export function getLayerStyle(layerName) {
  return state.layerStyles[layerName] ?? DEFAULT_STYLE;
}

/** The opacity to draw with: 0 if the layer or all its classes are hidden. @param {string} layerName */
export function getEffectiveOpacity(layerName) {
  const { isVisible, opacity } = getLayerStyle(layerName);
  return isVisible && !areAllClassesHidden(layerName) ? opacity : 0;
}

/**
 * @param {string} layerName
 * @param {Partial<typeof DEFAULT_STYLE>} changes
 */
export function updateLayerStyle(layerName, changes) {
  const style = { ...getLayerStyle(layerName), ...changes };
  setState({ layerStyles: { ...state.layerStyles, [layerName]: style } });
}

/** @param {string} layerName */
export function toggleLayer(layerName) {
  updateLayerStyle(layerName, { isVisible: !getLayerStyle(layerName).isVisible });
}
