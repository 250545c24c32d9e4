// Import and export of the saved regions as GeoJSON.

import { buildUrl } from "../api/transport.js";
import { getSlideQuery, state, subscribe } from "../state.js";
import { getElement } from "../util/dom.js";
import { formatErrorMessage } from "../util/format.js";
import { importRegions } from "./region-store.js";

const fileInput = getElement("region-file", HTMLInputElement);
const exportLink = getElement("export-regions", HTMLAnchorElement);
const message = getElement("import-message");

export function initRegionFiles() {
  getElement("import-regions").onclick = () => fileInput.click();
  fileInput.onchange = importSelectedFile;
  subscribe(["slide", "regions"], () => {
    message.textContent = "";
    exportLink.hidden = state.regions.length === 0;
    exportLink.href = buildUrl("slides/regions", getSlideQuery());
    exportLink.download = `${state.slide?.name}.regions.geojson`;
  });
}

async function importSelectedFile() {
  const file = fileInput.files?.[0];
  if (!file) return;
  try {
    await importRegions(await readDecompressed(file));
  } catch (error) {
    message.textContent = `${file.name} was not imported. ${formatErrorMessage(error)}`;
  }
  fileInput.value = "";
}

/** QuPath can gzip its exports. @param {File} file */
function readDecompressed(file) {
  if (!/\.gz$/i.test(file.name)) return file;
  return new Response(file.stream().pipeThrough(new DecompressionStream("gzip"))).blob();
}
