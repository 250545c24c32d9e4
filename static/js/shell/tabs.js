// The panel's tabs.

import { setState, state, subscribe } from "../state.js";
import { findElements, getElement } from "../util/dom.js";

/** @type {Record<string, number>} */
const INDEX_OFFSETS = { ArrowLeft: -1, ArrowRight: 1 };

export function initTabs() {
  const tabs = findElements("[role=tab]");
  const getPanelId = (/** @type {HTMLElement} */ tab) => tab.getAttribute("aria-controls") ?? "";
  tabs.forEach((tab, index) => {
    tab.onclick = () => setState({ tab: getPanelId(tab) });
    tab.onkeydown = (event) => {
      if (!(event.key in INDEX_OFFSETS)) return;
      event.preventDefault();
      const nextTab = tabs.at((index + INDEX_OFFSETS[event.key]) % tabs.length);
      nextTab?.focus();
      nextTab?.click();
    };
  });
  subscribe(["tab"], () => {
    for (const tab of tabs) {
      const isSelected = getPanelId(tab) === state.tab;
      tab.ariaSelected = String(isSelected);
      tab.tabIndex = isSelected ? 0 : -1;
      getElement(getPanelId(tab)).hidden = !isSelected;
    }
  });
}
