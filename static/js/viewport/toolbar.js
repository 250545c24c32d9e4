// The tool buttons, and the hint for the active tool.

import { setState, state, subscribe } from "../state.js";
import { findElements, getElement } from "../util/dom.js";

/** @type {Record<string, string>} */
const TOOL_HINTS = {
  rectangle: "Drag from one corner to the opposite one.",
  polygon: "Click each corner. Click the first again, or press Enter, to finish.",
  freehand: "Drag around an area.",
  label: "Click a missed cell to add it, or a found one to change its class.",
  remove: "Click a cell to remove it.",
};

export function initToolbar() {
  const buttons = findElements("button[data-tool]");
  for (const button of buttons) button.onclick = () => toggleTool(button.dataset.tool ?? "select");
  subscribe(["tool"], () => {
    for (const button of buttons) button.ariaPressed = String(button.dataset.tool === state.tool);
    getElement("viewport").dataset.tool = state.tool;
    getElement("tool-hint").textContent = TOOL_HINTS[state.tool] ?? "";
  });
}

/** @param {string} tool */
export function toggleTool(tool) {
  setState({ tool: state.tool === tool ? "select" : tool });
}
