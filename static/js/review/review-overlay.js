// Marks corrected cells: a cross if removed, a square if added, and a dot if labelled.

import { getEffectiveOpacity } from "../layers/layer-style.js";
import { state } from "../state.js";
import { boundsContain, computeCentre } from "../util/polygon.js";
import { addCanvasOverlay, strokeWithCasing } from "../viewport/canvas-overlay.js";
import { CLASS_KEYS, getReviewClasses } from "./review-store.js";

const REMOVED_COLOR = "#ff5a4f";

export function initReviewOverlay() {
  addCanvasOverlay(["review", "layerStyles", "vectorCells", ...CLASS_KEYS], (context, view) => {
    if (getEffectiveOpacity("cells") === 0) return;
    const colors = new Map(getReviewClasses().map(({ name, color }) => [name, `rgb(${color})`]));
    const radius = (state.vectorCells ? 4.5 : 2.5) / view.zoom;
    const crosses = new Path2D();
    Object.assign(context, { strokeStyle: "#10141a", lineWidth: 1.5 / view.zoom });
    for (const cell of state.review?.cells ?? []) {
      const [x, y] = computeCentre(cell.bounds);
      if (!boundsContain(view.bounds, [x, y])) continue;
      if (cell.class === null) {
        for (const direction of [-1, 1]) {
          crosses.moveTo(x - radius, y - direction * radius);
          crosses.lineTo(x + radius, y + direction * radius);
        }
        continue;
      }
      context.beginPath();
      if (cell.model_class === null) context.rect(x - radius, y - radius, 2 * radius, 2 * radius);
      else context.arc(x, y, radius, 0, 2 * Math.PI);
      context.fillStyle = colors.get(cell.class) ?? "white";
      context.fill();
      context.stroke();
    }
    strokeWithCasing(context, crosses, REMOVED_COLOR, view.zoom);
  });
}
