// Loads the selected job's layer descriptions into `state.layers`.

import { requestJson } from "../api/client.js";
import { setState, state, subscribe } from "../state.js";

let loadedKey = "";

export function initLayerStore() {
  subscribe(["job", "dabThresholds", "draft"], async (signal) => {
    const { job, dabThresholds, draft } = state;
    if (!job?.layers.length || job.slide_changed) {
      loadedKey = "";
      return setState({ layers: [] });
    }
    // Grading adds the hotspots layer and the `intensity` column, at any thresholds.
    const query = { stain: dabThresholds && "h-dab", classifier: draft?.name };
    const key = JSON.stringify([job.id, job.status, query]);
    if (key === loadedKey && state.layers.length > 0) return;
    const layers = await requestJson(`jobs/${job.id}/layers`, {
      query,
      signal,
      retryAs: "The layers",
    });
    loadedKey = key;
    // Together, so that no query names a class or a layer that its classifier lacks.
    setState({ appliedDraftName: draft?.name ?? null });
    if (JSON.stringify(layers) !== JSON.stringify(state.layers)) setState({ layers });
  });
}
