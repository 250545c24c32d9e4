// Shows and hides the slide list, which covers the slide on narrow screens.

import { state, subscribe } from "../state.js";
import { getElement } from "../util/dom.js";

/** As in layout.css. */
const NARROW_SCREEN_QUERY = "(width < 1100px)";

const drawer = getElement("slide-browser");

export function initSlideDrawer() {
  getElement("toggle-slides").onclick = () => setDrawerOpen(Boolean(drawer.hidden));
  subscribe(["slide"], uncoverSlide);
  // Not on `resize`, which a tablet's keyboard also fires while the user types a search.
  matchMedia(NARROW_SCREEN_QUERY).onchange = uncoverSlide;
}

function uncoverSlide() {
  if (state.slide && matchMedia(NARROW_SCREEN_QUERY).matches) setDrawerOpen(false);
}

export function focusSearch() {
  setDrawerOpen(true);
  getElement("search").focus();
}

/** @param {boolean} isOpen */
function setDrawerOpen(isOpen) {
  drawer.hidden = !isOpen;
  getElement("toggle-slides").ariaExpanded = String(isOpen);
}
