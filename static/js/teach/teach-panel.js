// The Review tab's Teach section: the draft's accuracy and counts, and the saved classifiers.

import { buildUrl } from "../api/transport.js";
import { setState, state, subscribe } from "../state.js";
import { createElement, createSwatch, getElement, setOptions, setText } from "../util/dom.js";
import { formatCount, formatErrorMessage, formatInteger } from "../util/format.js";
import { deleteClassifier, saveClassifier } from "./teach-store.js";

/** @import { Classifier } from "../api/types" */

const teachCheckbox = getElement("teach", HTMLInputElement);
const baseSelect = getElement("base-classifier", HTMLSelectElement);
const nameInput = getElement("classifier-name", HTMLInputElement);
const downloadLink = getElement("download-classifier", HTMLAnchorElement);
const saveMessage = getElement("save-message");

export function initTeachPanel() {
  teachCheckbox.onchange = () => setState({ isTeaching: teachCheckbox.checked });
  baseSelect.onchange = () => setState({ baseClassifierName: baseSelect.value || null });
  getElement("save-classifier-form").onsubmit = handleSave;
  getElement("delete-classifier").onclick = handleDelete;
  subscribe(["isTeaching", "classifiers", "baseClassifierName"], renderBase);
  subscribe(["baseClassifierName"], () => {
    nameInput.value = state.baseClassifierName ?? nameInput.value;
  });
  subscribe(["correctionRevision", "result"], () => setText(saveMessage, ""));
  subscribe(["draft", "draftError", "summary"], renderDraft);
}

function renderBase() {
  const { isTeaching, classifiers, baseClassifierName: name } = state;
  teachCheckbox.checked = isTeaching;
  getElement("teach-content").hidden = !isTeaching;
  /** @type {[string, string][]} */
  const entries = classifiers.map((classifier) => [classifier.name, classifier.name]);
  setOptions(baseSelect, [["", "Nothing"], ...entries], name ?? "");
  getElement("base-field").hidden = classifiers.length === 0;
  getElement("base-actions").hidden = !name;
  downloadLink.href = buildUrl(`classifiers/${encodeURIComponent(name ?? "")}`);
  downloadLink.download = `${name}.classifier.json`;
}

function renderDraft() {
  const { draft, draftError } = state;
  getElement("draft").hidden = !draft;
  getElement("draft-notice").hidden = !draft;
  const omittedNames = Object.keys(draft?.omitted_classes ?? {});
  const omission = omittedNames.length > 0 && `Too few labelled cells: ${omittedNames.join(", ")}.`;
  setText(getElement("teach-message"), draftError || omission || "");
  if (!draft) return;
  const { accuracy, example_counts, slide_count } = draft.validation;
  const exampleCount = example_counts.reduce((sum, count) => sum + count, 0);
  getElement("draft-accuracy").replaceChildren(
    createElement("strong", {}, formatFraction(accuracy)),
    ` cross-validated accuracy, from ${formatCount(exampleCount, "cell")} on ${formatCount(slide_count, "slide")}`,
  );
  getElement("draft-classes").replaceChildren(...createClassRows(draft));
}

/** @param {Classifier} draft */
function createClassRows({ name: draftName, classes, validation }) {
  const { summary } = state;
  const cellCounts = summary?.models.classifier?.name === draftName && summary.cells?.by_class;
  return classes.map(({ name, color }, index) => {
    const label = createElement("span", { className: "checkbox-label" }, createSwatch(color), name);
    const values = [
      formatInteger(validation.example_counts[index]),
      formatFraction(validation.class_accuracies[index]),
      cellCounts ? formatInteger(cellCounts[name] ?? 0) : "…",
    ];
    return createElement(
      "tr",
      {},
      createElement("th", { scope: "row" }, label),
      ...values.map((value) => createElement("td", {}, value)),
    );
  });
}

/** Some tens of examples support no decimals. @param {number} fraction */
function formatFraction(fraction) {
  return `${Math.round(100 * fraction)}%`;
}

/** @param {SubmitEvent} event */
async function handleSave(event) {
  event.preventDefault();
  const name = nameInput.value.trim();
  try {
    await saveClassifier(name);
    showSaveMessage(`Saved. To use it, choose “${name}” under Analysis options.`, "note");
  } catch (error) {
    const text = formatErrorMessage(error)
      .replace(/^`name`/, "The name")
      .replace("`name`, or give it as `base`", "name, or choose it under “Continue from”");
    showSaveMessage(text, "message");
  }
}

/**
 * @param {string} text
 * @param {"note" | "message"} className
 */
function showSaveMessage(text, className) {
  Object.assign(saveMessage, { textContent: text, className });
  saveMessage.scrollIntoView({ block: "nearest" });
}

async function handleDelete() {
  const name = state.baseClassifierName;
  if (!name || !confirm(`Delete the classifier “${name}”? Results and labels are kept.`)) return;
  try {
    await deleteClassifier(name);
    setText(saveMessage, "");
  } catch (error) {
    showSaveMessage(formatErrorMessage(error), "message");
  }
}
