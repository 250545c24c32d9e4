// The Export tab: links that follow the filters, named for the result's scope and options.

import { buildUrl } from "../api/transport.js";
import { getCellGeometry } from "../layers/cell-style.js";
import { state, subscribe } from "../state.js";
import { createElement, createNote, getElement } from "../util/dom.js";
import { capitalise } from "../util/format.js";
import { areAllClassesHidden, getLayerQuery, QUERY_KEYS } from "./cell-query.js";
import { describeOptions, describeScope } from "./job-description.js";

/** @import { Query } from "../api/transport.js" */
/** @import { Layer, Result } from "../api/types" */

/** File systems allow 255 bytes; browsers truncate longer names at the end, losing the file type. */
const MAX_TAGS_LENGTH = 120;

/** @type {Record<string, string>} */
const FORMAT_LABELS = { geojson: "GeoJSON", parquet: "Parquet" };

export function initDownloads() {
  subscribe(["result", "layers", "showsOutlines", ...QUERY_KEYS], () => {
    const { result, layers } = state;
    getElement("downloads").replaceChildren(
      ...(result
        ? [
            ...layers.map((layer) => createLayerSection(result, layer)),
            createSection(
              "One-page overview",
              createLinkGroup([createLink(result, "overview.png", {})]),
            ),
            createLayerSection(result, { name: "summary", exports: ["summary.json"] }, "cells"),
          ]
        : []),
    );
  });
}

/**
 * @param {Result} result
 * @param {Pick<Layer, "name" | "exports">} layer
 * @param {string} filteredLayerName The layer whose filters apply.
 */
function createLayerSection(result, { name, exports }, filteredLayerName = name) {
  if (areAllClassesHidden(filteredLayerName)) {
    return createSection(
      name,
      createNote("No class is ticked in Layers, so there is nothing to export."),
    );
  }
  const links = exports.map((fileName) => {
    const hasGeometry = name === "cells" && !fileName.endsWith(".csv");
    const geometry = hasGeometry ? getCellGeometry() : null;
    return createLink(result, fileName, { ...getLayerQuery(filteredLayerName), geometry });
  });
  return createSection(name, createLinkGroup(links));
}

/**
 * @param {string} title
 * @param {HTMLElement} content
 */
function createSection(title, content) {
  return createElement(
    "div",
    { className: "stack" },
    createElement("h3", {}, capitalise(title)),
    content,
  );
}

/** @param {HTMLElement[]} links */
function createLinkGroup(links) {
  return createElement("div", { className: "button-group" }, ...links);
}

/**
 * @param {Result} result
 * @param {string} fileName
 * @param {Query} query
 */
function createLink(result, fileName, query) {
  const extension = fileName.split(".").at(-1) ?? "";
  const download = buildFileName(result, fileName, query);
  const href = buildUrl(`jobs/${result.id}/${fileName}`, query);
  return createElement(
    "a",
    { className: "button", href, download, title: download, ariaLabel: fileName },
    FORMAT_LABELS[extension] ?? extension.toUpperCase(),
  );
}

/**
 * For example `biopsy.svs.region-Tumour.nuclei.min_score-0.6.cells.csv`.
 * @param {Result} result
 * @param {string} fileName
 * @param {Query} query
 */
function buildFileName(result, fileName, query) {
  const tags = [
    result.summary.regions.length > 0 && `region-${describeScope(result)}`,
    ...describeOptions(result).map(({ fileNameTag }) => fileNameTag),
    ...Object.entries(query).map(([name, value]) => value && `${name}-${value}`),
  ];
  const tagText = tags
    .filter(Boolean)
    .join(".")
    .replace(/[^\p{L}\p{N}._-]+/gu, "_");
  return [state.slide?.name, tagText.slice(0, MAX_TAGS_LENGTH), fileName].filter(Boolean).join(".");
}
