// Deep Zoom tile sources that load through the API client, and so share its sign-in and retries.

import { requestBlob } from "../api/client.js";
import { showError } from "../util/alert.js";
import { formatErrorMessage } from "../util/format.js";

/** @import { Query } from "../api/transport.js" */
/** @import { Slide } from "../api/types" */

const TILE_SIZE = 256;

let sourceCount = 0;

/**
 * @param {Slide} slide
 * @param {object} options
 * @param {string} options.route
 * @param {"jpeg" | "png"} options.format
 * @param {Query} options.query
 * @param {string} options.label Names the image in error messages.
 * @param {AbortSignal} options.signal Cancels the source's requests.
 */
export function createTileSource({ width, height }, { route, format, query, label, signal }) {
  // OpenSeadragon caches tiles by URL; the prefix keeps a reloaded layer's tiles distinct.
  const cachePrefix = `${sourceCount++}:`;
  return {
    width,
    height,
    tileSize: TILE_SIZE,
    tileOverlap: 0,
    // Levels smaller than one tile would each cost a request and add no detail.
    minLevel: Math.ceil(Math.log2(Math.min(TILE_SIZE, Math.max(width, height)))),
    hasTransparency: () => format === "png",
    /** @type {(level: number, column: number, row: number) => string} */
    getTileUrl: (level, column, row) => `${cachePrefix}${level}/${column}_${row}`,
    downloadTileAbort() {},
    /** @param {OpenSeadragon.ImageJob} job */
    async downloadTileStart(job) {
      const path = `${route}/image_files/${job.src.slice(cachePrefix.length)}.${format}`;
      try {
        job.finish(await requestBlob(path, { query, signal, retryAs: label }), null, "rasterBlob");
      } catch (error) {
        // `job.fail` logs to the console, which a cancelled request does not warrant.
        if (signal.aborted) return job.finish(createEmptyTile(), null, "context2d");
        showError(`${label} could not be loaded. ${formatErrorMessage(error)}`);
        job.fail(formatErrorMessage(error), null);
      }
    },
  };
}

function createEmptyTile() {
  return Object.assign(document.createElement("canvas"), { width: 1, height: 1 }).getContext("2d");
}
