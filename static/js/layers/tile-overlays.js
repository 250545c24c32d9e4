// Keeps a TileLayer for each layer of the selected job.

import { getLayerQuery, QUERY_KEYS } from "../results/cell-query.js";
import { state, subscribe } from "../state.js";
import { getCellStyleQuery } from "./cell-style.js";
import { getEffectiveOpacity } from "./layer-style.js";
import { TileLayer } from "./tile-layer.js";

/** How often the cells of a running job are reloaded. */
const REFRESH_INTERVAL_MS = 1500;

/** @type {Map<string, TileLayer>} By job id and layer name. */
const tileLayers = new Map();

export function initTileOverlays() {
  subscribe(
    ["job", "layers", "layerStyles", "vectorCells", "colorBy", "showsOutlines", ...QUERY_KEYS],
    updateTileLayers,
  );
}

function updateTileLayers() {
  const { slide, job, layers } = state;
  const summary = state.result?.summary;
  const hasHotspots = state.dabThresholds || summary?.positivity || summary?.hotspots;
  const staleKeys = new Set(tileLayers.keys());
  for (const { name } of layers) {
    if (!slide || !job?.layers.length || (name === "hotspots" && !hasHotspots)) continue;
    const key = `${job.id}/${name}`;
    const tileLayer = tileLayers.get(key) ?? new TileLayer(slide, job.id, name);
    tileLayers.set(key, tileLayer);
    staleKeys.delete(key);
    const isGrowing = name === "cells" && job.status === "running";
    const revision = isGrowing ? Math.floor(performance.now() / REFRESH_INTERVAL_MS) : job.status;
    tileLayer.load(
      { ...getLayerQuery(name), ...(name === "cells" && getCellStyleQuery()) },
      revision,
    );
    tileLayer.setOpacity(name === "cells" && state.vectorCells ? 0 : getEffectiveOpacity(name));
  }
  for (const key of staleKeys) {
    tileLayers.get(key)?.remove();
    tileLayers.delete(key);
  }
}
