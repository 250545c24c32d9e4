// A histogram with ascending, draggable thresholds. They are native sliders, for keyboard and touch.

import { debounce } from "../util/async.js";
import { createElement, createSvgElement } from "../util/dom.js";

const CHANGE_DELAY_MS = 60;

/**
 * @param {object} options
 * @param {import("../api/types").Histogram} options.histogram
 * @param {{min: number, max: number, step: number, minThreshold?: number}} options.axis
 * @param {string[]} options.labels One for each threshold.
 * @param {number[]} options.values
 * @param {(value: number, thresholds: number[]) => number[] | null} options.getBarColor Null is grey.
 * @param {(thresholds: number[]) => void} options.onChange
 */
export function createHistogram({ histogram, axis, labels, values, getBarColor, onChange }) {
  const binWidth = (histogram.max - histogram.min) / histogram.counts.length;
  // Square-root heights keep a small positive tail visible beside the negative peak.
  const maxHeight = Math.sqrt(Math.max(...histogram.counts));
  const bars = histogram.counts.map((count, index) => {
    const height = Math.sqrt(count) / maxHeight;
    const x = (histogram.min + index * binWidth - axis.min) / (axis.max - axis.min);
    const width = (0.85 * binWidth) / (axis.max - axis.min);
    return createSvgElement("rect", { x, y: 1 - height, width, height });
  });
  const sliders = values.map((value, index) =>
    createElement("input", {
      type: "range",
      min: String(axis.min),
      max: String(axis.max),
      step: String(axis.step),
      value: String(value),
      ariaLabel: labels[index],
    }),
  );
  const caption = createElement("div", { className: "histogram-values note" });
  let thresholds = values;

  const render = () => {
    bars.forEach((bar, index) => {
      const color = getBarColor(histogram.min + (index + 0.5) * binWidth, thresholds);
      bar.style.fill = color ? `rgb(${color})` : "var(--border)";
    });
    caption.replaceChildren(
      ...labels.map((label, index) => createElement("span", {}, `${label} ${thresholds[index]}`)),
    );
  };
  const notify = debounce(() => caption.isConnected && onChange(thresholds), CHANGE_DELAY_MS);
  sliders.forEach((slider, movedIndex) => {
    slider.oninput = () => {
      const moved = Math.max(slider.valueAsNumber, axis.minThreshold ?? axis.min);
      thresholds = thresholds.map((value, index) => {
        if (index === movedIndex) return moved;
        return index < movedIndex ? Math.min(value, moved) : Math.max(value, moved);
      });
      for (const [index, other] of sliders.entries()) other.valueAsNumber = thresholds[index];
      render();
      notify();
    };
  });
  render();
  const chart = createSvgElement(
    "svg",
    { viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": "true" },
    ...bars,
  );
  return createElement(
    "div",
    {},
    createElement("div", { className: "histogram" }, chart, ...sliders),
    caption,
  );
}
