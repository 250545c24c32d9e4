// The zoom buttons and the scale bar.

import { state, subscribe } from "../state.js";
import { findElements, getElement } from "../util/dom.js";
import { getScreenMpp, getSlideMpp, onViewChange, viewer, zoomBy } from "./viewport.js";

const MAX_SCALE_BAR_WIDTH_PX = 150;
/** By scanner convention, 20x is 0.5 µm/px. */
const MPP_AT_UNIT_MAGNIFICATION = 10;

export function initZoomControls() {
  getElement("zoom-in").onclick = () => zoomBy(2);
  getElement("zoom-out").onclick = () => zoomBy(0.5);
  getElement("zoom-home").onclick = () => viewer.viewport.goHome();
  const magnificationButtons = findElements("[data-magnification]");
  for (const button of magnificationButtons) {
    button.onclick = () => zoomToMagnification(Number(button.dataset.magnification));
  }
  onViewChange(updateScaleBar);
  subscribe(["slide", "result"], () => {
    for (const button of magnificationButtons) button.hidden = !getSlideMpp();
    updateScaleBar();
  });
}

/**
 * @param {number} magnification
 * @param {import("../api/types").Point} [centre]
 */
export function zoomToMagnification(magnification, centre) {
  const mpp = getSlideMpp();
  if (!mpp || !state.slide) return;
  const viewWidthMicrons =
    (viewer.viewport.getContainerSize().x * MPP_AT_UNIT_MAGNIFICATION) / magnification;
  const { width } = state.slide;
  if (centre) viewer.viewport.panTo(new OpenSeadragon.Point(centre[0] / width, centre[1] / width));
  viewer.viewport.zoomTo((width * mpp) / viewWidthMicrons).applyConstraints();
}

function updateScaleBar() {
  const bar = getElement("scale-bar");
  const mpp = getScreenMpp();
  bar.hidden = !mpp;
  if (!mpp) return;
  const maxMicrons = mpp * MAX_SCALE_BAR_WIDTH_PX;
  const power = 10 ** Math.floor(Math.log10(maxMicrons));
  const microns = power * ([5, 2].find((step) => step * power <= maxMicrons) ?? 1);
  bar.style.width = `${microns / mpp}px`;
  bar.textContent =
    microns >= 1000 ? `${microns / 1000} mm` : `${Number(microns.toPrecision(1))} µm`;
}
