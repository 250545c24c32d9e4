// Keyboard shortcuts, and the dialog that lists them.

import { toggleLayer } from "../layers/layer-style.js";
import { addRegionFromView, finishPolygon } from "../regions/region-drawing.js";
import { deleteSelectedRegion } from "../regions/region-store.js";
import { setState, state } from "../state.js";
import { createDefinitionList, createElement, getElement } from "../util/dom.js";
import { toggleTool } from "../viewport/toolbar.js";
import { panBy, viewer, zoomBy } from "../viewport/viewport.js";
import { focusSearch } from "./slide-drawer.js";
import { undo } from "./undo.js";

const PAN_FRACTION = 0.2;
const dialog = getElement("shortcuts", HTMLDialogElement);

/** @type {{keys: string, description: string, actions: Record<string, () => unknown>}[]} */
const SHORTCUTS = [
  { keys: "/", description: "Find a slide", actions: { "/": focusSearch } },
  {
    keys: "← ↑ ↓ →",
    description: "Pan",
    actions: {
      arrowleft: () => panBy(-PAN_FRACTION, 0),
      arrowright: () => panBy(PAN_FRACTION, 0),
      arrowup: () => panBy(0, -PAN_FRACTION),
      arrowdown: () => panBy(0, PAN_FRACTION),
    },
  },
  {
    keys: "+ − 0",
    description: "Zoom in, zoom out, fit",
    actions: {
      "+": () => zoomBy(1.5),
      "=": () => zoomBy(1.5),
      "-": () => zoomBy(1 / 1.5),
      0: () => viewer.viewport.goHome(),
    },
  },
  {
    keys: "1 2 3",
    description: "Toggle cells, tissue, artefacts",
    actions: {
      1: () => toggleLayer("cells"),
      2: () => toggleLayer("tissue"),
      3: () => toggleLayer("artefacts"),
    },
  },
  {
    keys: "B P R",
    description: "Draw a rectangle, polygon, freehand",
    actions: {
      b: () => toggleTool("rectangle"),
      p: () => toggleTool("polygon"),
      r: () => toggleTool("freehand"),
    },
  },
  { keys: "V", description: "Make this view a region", actions: { v: addRegionFromView } },
  {
    keys: "A X",
    description: "Add or label cells, remove cells",
    actions: { a: () => toggleTool("label"), x: () => toggleTool("remove") },
  },
  { keys: "Enter", description: "Finish the polygon", actions: { enter: finishPolygon } },
  {
    keys: "Delete",
    description: "Delete the selected region",
    actions: { delete: deleteSelectedRegion, backspace: deleteSelectedRegion },
  },
  { keys: "Ctrl+Z", description: "Undo", actions: { "control+z": undo } },
  {
    keys: "Esc",
    description: "Leave the tool, or deselect",
    actions: { escape: cancelInteraction },
  },
  { keys: "?", description: "List the shortcuts", actions: { "?": () => dialog.showModal() } },
];

export function initShortcuts() {
  const actions = new Map(SHORTCUTS.flatMap((shortcut) => Object.entries(shortcut.actions)));
  addEventListener("keydown", (event) => {
    const key = `${event.ctrlKey || event.metaKey ? "control+" : ""}${event.key?.toLowerCase()}`;
    const action = actions.get(key);
    if (!action || event.altKey || event.defaultPrevented || isHandledByTarget(event)) return;
    event.preventDefault();
    action();
  });
  getElement("show-shortcuts").onclick = () => dialog.showModal();
  const list = createDefinitionList(
    SHORTCUTS.map(({ keys, description }) => [description, createElement("kbd", {}, keys)]),
  );
  getElement("shortcut-list").replaceWith(list);
}

/** @param {KeyboardEvent} event */
function isHandledByTarget({ target, key }) {
  if (document.querySelector("dialog[open]")) return true;
  if (key === "Enter") return !state.draftPolygons;
  if (!(target instanceof Element)) return false;
  if (target.matches("select, [type=range], [type=radio]")) return key.startsWith("Arrow");
  return target.matches("input:not([type=checkbox])");
}

function cancelInteraction() {
  setState(
    state.tool === "select" ? { selectedRegionId: null, inspectedPoint: null } : { tool: "select" },
  );
}
