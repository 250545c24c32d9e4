// The searchable list of the slides under the server's roots.

import { requestJson } from "../api/client.js";
import { buildUrl } from "../api/transport.js";
import { loadFromUrl } from "../shell/navigation.js";
import { subscribe } from "../state.js";
import { createSignalFactory, debounce, isAbortError } from "../util/async.js";
import { createElement, getElement } from "../util/dom.js";
import { formatErrorMessage, formatSlideName } from "../util/format.js";
import { buildFragment, getUrlParameter } from "../util/url-state.js";

/** @import { ListedSlide } from "../api/types" */

const MAX_LISTED_SLIDES = 300;

const searchInput = getElement("search", HTMLInputElement);
const list = getElement("slides");
const createSignal = createSignalFactory();

export function initSlideList() {
  searchInput.oninput = debounce(loadSlides, 200);
  searchInput.onkeydown = async ({ key }) => {
    if (key === "Escape") searchInput.blur();
    if (key !== "Enter") return;
    await loadSlides();
    list.querySelector("button")?.focus();
    list.querySelector("button")?.click();
  };
  subscribe(["reconnectCount"], loadSlides);
  subscribe(["slide"], markSelectedSlide);
}

async function loadSlides() {
  const q = searchInput.value.trim();
  const message = getElement("slides-message");
  try {
    /** @type {ListedSlide[]} */
    const slides = await requestJson("slides", {
      query: { q, limit: MAX_LISTED_SLIDES + 1 },
      signal: createSignal(),
      retryAs: "The slide list",
    });
    const focusedValue = list.querySelector(":focus")?.getAttribute("value");
    list.replaceChildren(...slides.slice(0, MAX_LISTED_SLIDES).map(createListItem));
    [...list.querySelectorAll("button")].find(({ value }) => value === focusedValue)?.focus();
    markSelectedSlide();
    message.textContent = describeListing(slides.length, q);
  } catch (error) {
    if (!isAbortError(error)) message.textContent = formatErrorMessage(error);
  }
}

/**
 * @param {number} slideCount
 * @param {string} searchText
 */
function describeListing(slideCount, searchText) {
  if (slideCount > MAX_LISTED_SLIDES) {
    return `These are the first ${MAX_LISTED_SLIDES}. Search to find others.`;
  }
  if (slideCount > 0) return "";
  return searchText ? "No slide matches." : "The server's --slides directories contain no slides.";
}

function markSelectedSlide() {
  const fragment = buildFragment({
    slide: getUrlParameter("slide"),
    scene: getUrlParameter("scene"),
  });
  for (const button of list.querySelectorAll("button")) {
    button.ariaCurrent = String(button.value === fragment);
  }
}

/** @param {ListedSlide} slide */
function createListItem({ path, name, scene }) {
  const fragment = buildFragment({ slide: path, scene: scene?.toString() });
  const src = buildUrl("slides/thumbnail.jpeg", { path, scene });
  const image = createElement("img", { loading: "lazy", alt: "", src });
  image.onerror = () => image.replaceWith("No image");
  const onclick = () => {
    history.pushState(null, "", fragment);
    markSelectedSlide();
    loadFromUrl();
  };
  const button = createElement(
    "button",
    { className: "slide", value: fragment, onclick },
    createElement("span", { className: "thumbnail" }, image),
    createElement(
      "span",
      {},
      formatSlideName(path, scene),
      createElement("small", {}, path.slice(0, -name.length)),
    ),
  );
  return createElement("li", {}, button);
}
