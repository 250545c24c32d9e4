// One overlay as a tiled image, which is reloaded without flicker.

import { createTileSource } from "../viewport/tile-source.js";
import { viewer } from "../viewport/viewport.js";

/** @import { Query } from "../api/transport.js" */
/** @import { Slide } from "../api/types" */

export class TileLayer {
  /** @type {{controller: AbortController, item?: OpenSeadragon.TiledImage}[]} Oldest first. */
  #images = [];
  #opacity = 0;
  #sourceKey = "";
  #slide;
  #route;
  #label;

  /**
   * @param {Slide} slide
   * @param {string} jobId
   * @param {string} layerName
   */
  constructor(slide, jobId, layerName) {
    this.#slide = slide;
    this.#route = `jobs/${jobId}/overlays/${layerName}`;
    this.#label = `The ${layerName} overlay`;
  }

  /**
   * Reloads the tiles if `query` or `revision` has changed. The previous image stays until then.
   * @param {Query} query
   * @param {string | number} revision
   */
  load(query, revision) {
    const sourceKey = JSON.stringify([query, revision]);
    if (sourceKey === this.#sourceKey) return;
    this.#sourceKey = sourceKey;
    // Keep at most two images, regardless of tile latency.
    this.#removeOldestImages(this.#images.length - 1);
    const previousItem = this.#images.at(-1)?.item;
    /** @type {{controller: AbortController, item?: OpenSeadragon.TiledImage}} */
    const image = { controller: new AbortController() };
    this.#images.push(image);
    const { signal } = image.controller;
    const options = { route: this.#route, query, label: this.#label, signal };
    viewer.addTiledImage({
      tileSource: createTileSource(this.#slide, { ...options, format: "png" }),
      index: previousItem && viewer.world.getIndexOfItem(previousItem) + 1,
      opacity: 0,
      success: (/** @type {any} */ { item }) => {
        if (signal.aborted) return viewer.world.removeItem(item);
        image.item = item;
        item.addOnceHandler("fully-loaded-change", () =>
          this.#removeOldestImages(this.#images.indexOf(image)),
        );
        this.setOpacity(this.#opacity);
      },
    });
  }

  /** @param {number} opacity */
  setOpacity(opacity) {
    this.#opacity = opacity;
    // A transparent image loads no tiles, so it would never replace the previous one.
    if (opacity === 0) this.#removeOldestImages(this.#images.length - 1);
    for (const { item } of this.#images) item?.setOpacity(opacity);
  }

  remove() {
    this.#removeOldestImages(this.#images.length);
  }

  /** @param {number} count */
  #removeOldestImages(count) {
    for (const { controller, item } of this.#images.splice(0, count)) {
      controller.abort();
      if (item) viewer.world.removeItem(item);
    }
  }
}
