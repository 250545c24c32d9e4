// Describes a job's scope, models and options, for labels and file names.

import { formatCount, formatTime } from "../util/format.js";

/** @import { Job } from "../api/types" */

/** Options with these values are omitted from descriptions. */
const DEFAULT_OPTIONS = { overlap: 0.5, tissue: "adaptive" };

/** @type {Record<string, (value: any) => string>} The options that change cells or counts. */
const OPTION_FORMATTERS = {
  classifier: (value) => `Classifier: ${value}`,
  tissue: (value) => `Tissue rule: ${value}`,
  stain: (value) => value.toUpperCase(),
  dab_thresholds: (value) => `DAB thresholds ${value.join(", ")}`,
  stain_vectors: (value) =>
    value === "estimate" ? "Estimated stain vectors" : "Own stain vectors",
  plane: (value) => `Focal plane ${value}`,
  compartments: (value) => `Compartments: ${value}`,
  mpp: (value) => `${value} µm/px, typed`,
  min_score: (value) => `Score ≥ ${value}`,
  overlap: (value) => (value === 0 ? "Least overlap" : `${100 * value}% overlap`),
};

/** "Whole slide", the region's name, or the number of regions. @param {Job} job */
export function describeScope({ summary, has_region }) {
  if (!has_region) return "Whole slide";
  if (!summary) return "Region";
  const { regions } = summary;
  return (regions.length === 1 && regions[0].name) || formatCount(regions.length, "region");
}

/** @param {Job} job */
export function formatJobLabel(job) {
  const { created_at, status, summary } = job;
  if (job.slide_changed) return `Out of date · ${formatTime(created_at)}`;
  const outcome = summary?.cells ? formatCount(summary.cells.count, "cell") : status;
  return [describeScope(job), outcome, formatTime(created_at)].join(" · ");
}

/**
 * The models, and every option that is not at its default.
 * @param {Job} job
 * @returns {{label: string, fileNameTag: string}[]}
 */
export function describeOptions({ options }) {
  const { tasks, detector, segmenter, ...otherOptions } = options;
  const descriptions = [];
  if (tasks.includes("cells")) {
    descriptions.push({ label: `Cell model: ${detector}`, fileNameTag: `${detector}` });
  }
  if (tasks.includes("artefacts")) {
    const fileNameTag = segmenter === "artefacts" ? "" : `${segmenter}`;
    descriptions.push({ label: `Artefact model: ${segmenter}`, fileNameTag });
  }
  for (const [name, value] of Object.entries(otherOptions)) {
    if (value === null || value === Reflect.get(DEFAULT_OPTIONS, name)) continue;
    const label = OPTION_FORMATTERS[name]?.(value);
    const text = value?.constructor === Object ? Object.values(value) : value;
    if (label) descriptions.push({ label, fileNameTag: `${name}-${text}` });
  }
  return descriptions;
}
