// The slide's thumbnail with the current view marked; dragging on it pans.

import { buildUrl } from "../api/transport.js";
import { getSlideQuery, state, subscribe } from "../state.js";
import { getElement } from "../util/dom.js";
import { getView, onViewChange, viewer } from "./viewport.js";

const minimap = getElement("minimap");
const image = getElement("minimap-image", HTMLImageElement);

export function initMinimap() {
  subscribe(["slide", "reconnectCount"], () => {
    if (!state.slide) return;
    image.src = buildUrl("slides/thumbnail.jpeg", {
      ...getSlideQuery(),
      v: state.slide.version,
    });
    updateMinimap();
  });
  onViewChange(updateMinimap);
  minimap.onpointerdown = (event) => {
    minimap.setPointerCapture(event.pointerId);
    panToPointer(event);
  };
  minimap.onpointermove = (event) => {
    if (minimap.hasPointerCapture(event.pointerId)) panToPointer(event);
  };
}

function updateMinimap() {
  if (!state.slide) return;
  const { width, height } = state.slide;
  const [x0, y0, x1, y1] = getView().bounds;
  minimap.hidden = x1 - x0 > 0.9 * width && y1 - y0 > 0.9 * height;
  const margins = [y0 / height, 1 - x1 / width, 1 - y1 / height, x0 / width];
  getElement("minimap-view").style.inset = margins.map((margin) => `${100 * margin}%`).join(" ");
}

/** @param {PointerEvent} event */
function panToPointer({ clientX, clientY }) {
  const { left, top, width } = image.getBoundingClientRect();
  // Both of OpenSeadragon's viewport axes are in units of the image's width.
  const centre = new OpenSeadragon.Point((clientX - left) / width, (clientY - top) / width);
  viewer.viewport.panTo(centre).applyConstraints();
}
