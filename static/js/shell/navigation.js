// Opens the slide, job and view that the URL names, and writes the view back to it.

import { requestJson } from "../api/client.js";
import { selectInitialJob, selectJob } from "../results/job-store.js";
import { setState, state } from "../state.js";
import { hideError } from "../util/alert.js";
import { createSignalFactory, debounce } from "../util/async.js";
import { getElement } from "../util/dom.js";
import { formatErrorMessage, formatInteger, formatSlideName } from "../util/format.js";
import { getUrlParameter, updateUrlParameters } from "../util/url-state.js";
import { createTileSource } from "../viewport/tile-source.js";
import { getView, onViewChange, viewer } from "../viewport/viewport.js";

/** @import { Job, Slide } from "../api/types" */

const createSignal = createSignalFactory();

export function initNavigation() {
  addEventListener("hashchange", loadFromUrl);
  onViewChange(debounce(saveViewToUrl, 250));
  loadFromUrl();
}

/** Leaves the URL unchanged until the slide is open, so that a reload opens the same result. */
export async function loadFromUrl() {
  const signal = createSignal();
  const [path, jobId, view] = ["slide", "job", "view"].map(getUrlParameter);
  const sceneText = getUrlParameter("scene");
  const scene = sceneText === null ? undefined : Number(sceneText);
  hideError();
  viewer.close();
  setState({ slide: null, jobs: [], tool: "select" });
  selectJob(null);
  renderSlideHeader(null, path ? "Opening the slide…" : "Choose a slide from the list.");
  if (!path) return;
  try {
    const [info, jobs] = await Promise.all([
      requestJson("slides/info", { query: { path, scene }, signal, retryAs: "The slide" }),
      requestJson("jobs", { query: { slide: path }, signal, retryAs: "The slide's results" }),
    ]);
    const slide = { ...info, path, scene, name: formatSlideName(path, scene) };
    await openSlideImage(slide, signal);
    restoreView(slide, view);
    renderSlideHeader(slide, "");
    const isOfScene = (/** @type {Job} */ { options }) => (options.scene ?? 0) === (scene ?? 0);
    setState({ slide, jobs: jobs.filter(isOfScene) });
    selectInitialJob(jobId);
  } catch (error) {
    if (!signal.aborted) renderSlideHeader(null, formatErrorMessage(error));
  }
}

/**
 * @param {Slide} slide
 * @param {AbortSignal} signal
 */
async function openSlideImage(slide, signal) {
  const tileSource = createTileSource(slide, {
    route: "slides",
    format: "jpeg",
    query: { path: slide.path, scene: slide.scene, v: slide.version },
    label: "Part of the slide",
    signal,
  });
  await new Promise((success) => viewer.addTiledImage({ tileSource, success }));
  signal.throwIfAborted();
}

/**
 * @param {Slide | null} slide
 * @param {string} message Displayed instead of the slide.
 */
function renderSlideHeader(slide, message) {
  const scale = slide?.mpp ? `${slide.mpp.toFixed(3)} µm/px` : "no pixel size";
  document.title = slide ? `${slide.name} · Lamella` : "Lamella";
  getElement("slide-name").textContent = slide?.name ?? "";
  getElement("slide-properties").textContent =
    slide && `${formatInteger(slide.width)} × ${formatInteger(slide.height)} px · ${scale}`;
  getElement("viewport-message").textContent = message;
  getElement("viewport-controls").hidden = !slide;
  getElement("panel").inert = !slide;
}

/**
 * @param {Slide} slide
 * @param {string | null} view `x,y,width`: the view's centre and width, in slide pixels.
 */
function restoreView(slide, view) {
  const [x, y, width] = (view ?? "").split(",").map((value) => Number(value) / slide.width);
  viewer.viewport.goHome(true);
  if (width > 0 && Number.isFinite(x + y + width)) {
    viewer.viewport.zoomTo(1 / width, undefined, true).panTo(new OpenSeadragon.Point(x, y), true);
  }
}

function saveViewToUrl() {
  if (state.slide?.path !== getUrlParameter("slide")) return;
  const [x0, y0, x1, y1] = getView().bounds;
  updateUrlParameters({ view: [(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0].map(Math.round).join(",") });
}
