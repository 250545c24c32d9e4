// Formatting of numbers and messages for display.

export const GRADE_LABELS = ["Negative", "1+", "2+", "3+"];

/** @param {number} value */
export function formatInteger(value) {
  return Math.round(value).toLocaleString("en");
}

/**
 * @param {number} value
 * @param {number} [digitCount] Significant digits; the integer part is never rounded to them.
 */
export function formatDecimal(value, digitCount = 3) {
  if (Math.abs(value) >= 10 ** (digitCount - 1)) return formatInteger(value);
  return value.toLocaleString("en", { maximumSignificantDigits: digitCount });
}

/** Four significant digits reproduce a density to 0.05%. @param {number} areaMm2 */
export function formatArea(areaMm2) {
  return `${formatDecimal(areaMm2, 4)} mm²`;
}

/** @param {number} percent */
export function formatPercent(percent) {
  return `${percent.toFixed(1)}%`;
}

/** @param {string} label A key of a cell's GeoJSON `measurements`. */
export function formatColumnLabel(label) {
  return label === "Intensity" ? "Grade" : label.replace("^2", "²");
}

/** @param {number} cellsPerMm2 */
export function formatDensity(cellsPerMm2) {
  return `${formatInteger(cellsPerMm2)} /mm²`;
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function formatCount(count, noun) {
  return `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {string} timestamp RFC 3339 */
export function formatTime(timestamp) {
  const date = new Date(timestamp);
  return date.toDateString() === new Date().toDateString()
    ? date.toLocaleTimeString(undefined, { timeStyle: "short" })
    : date.toLocaleString(undefined, { dateStyle: "short", timeStyle: "short" });
}

/** @param {string} text */
export function capitalise(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/** Capitalises the first word, unless it is a path or an identifier. @param {unknown} error */
export function formatErrorMessage(error) {
  const text = error instanceof Error ? error.message : String(error);
  return text.replace(/^[a-z]+ /, capitalise);
}

/**
 * @param {string} path
 * @param {number} [scene]
 */
export function formatSlideName(path, scene) {
  return `${path.split("/").at(-1)}${scene === undefined ? "" : ` scene ${scene}`}`;
}
