// The Regions tab: keeps a card for each region, with its counts.

import { fetchRegionStatistics, QUERY_KEYS } from "../results/cell-query.js";
import { state, subscribe } from "../state.js";
import { isAbortError } from "../util/async.js";
import { getElement } from "../util/dom.js";
import { formatErrorMessage } from "../util/format.js";
import { RegionCard } from "./region-card.js";

const list = getElement("region-list");

/** @type {Map<string, RegionCard>} By region id; reused, so that the focus survives updates. */
const cards = new Map();

export function initRegionList() {
  subscribe(["regions"], updateCards);
  subscribe(["regions", "selectedRegionId"], () => {
    for (const [id, { element }] of cards)
      element.ariaCurrent = String(id === state.selectedRegionId);
  });
  subscribe(["selectedRegionId"], () =>
    cards.get(state.selectedRegionId ?? "")?.element.scrollIntoView({ block: "nearest" }),
  );
  subscribe(["regions", "result", ...QUERY_KEYS], updateStatistics);
  subscribe(["review"], () => {
    for (const card of cards.values()) card.renderReview();
  });
}

function updateCards() {
  const regionIds = new Set(state.regions.map(({ id }) => id));
  for (const [id, { element }] of cards) {
    if (regionIds.has(id)) continue;
    if (element.matches(":focus-within")) getElement("undo").focus();
    element.remove();
    cards.delete(id);
  }
  for (const region of state.regions) {
    const card = cards.get(region.id) ?? new RegionCard(region);
    if (!cards.has(region.id)) list.append(card.element);
    cards.set(region.id, card);
    card.setRegion(region);
  }
}

/** @param {AbortSignal} signal */
async function updateStatistics(signal) {
  const { regions, result } = state;
  const message = getElement("region-message");
  message.textContent = "";
  for (const card of cards.values()) card.setStatus(result ? "Counting…" : "Not analysed");
  if (!result || regions.length === 0) return;
  try {
    const statistics = await fetchRegionStatistics(result.id, regions, signal);
    for (const [index, { id }] of regions.entries())
      cards.get(id)?.setStatistics(statistics[index]);
  } catch (error) {
    if (isAbortError(error)) return;
    message.textContent = formatErrorMessage(error);
    for (const card of cards.values()) card.setStatus("No count");
  }
}
