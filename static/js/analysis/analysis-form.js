// The form that starts an analysis.

import { requestJson } from "../api/client.js";
import { state, subscribe } from "../state.js";
import { getElement, setOptions } from "../util/dom.js";
import {
  getControlLabel,
  showFormError,
  showFormMessage,
  showSubmissionError,
} from "./form-message.js";
import { ALL_REGIONS, buildJobRequest, MODEL_FIELDS, submitJob } from "./job-request.js";

/** @import { Model, Result } from "../api/types" */

const MISSING_MPP_MESSAGE =
  "This file states no usable pixel size, and the models need it to see cells at their true " +
  "size. Scans are about 0.25 at 40× and 0.5 at 20×.";

const FLUORESCENCE_MESSAGE =
  "This looks like a fluorescence scan. The models need a brightfield image, so an analysis will fail.";

const form = getElement("analysis", HTMLFormElement);
const mppInput = getElement("mpp", HTMLInputElement);
const minScoreInput = getElement("min_score", HTMLInputElement);
const regionSelect = getElement("region", HTMLSelectElement);
const submitButton = getElement("analyse");
let hasModels = false;

export function initAnalysisForm() {
  subscribe(["reconnectCount"], loadModels);
  subscribe(["classifiers"], () => updateOptionalField("classifier", state.classifiers));
  subscribe(["slide"], resetSlideFields);
  subscribe(["regions"], updateRegionField);
  regionSelect.onchange = updateSubmitLabel;
  form.onsubmit = handleSubmit;
}

/**
 * Fills in "Lowest score", with the model and pixel size that the value was found for.
 * @param {number} minScore
 * @param {Result} result
 */
export function useMinScore(minScore, { summary: { options } }) {
  getElement("detector", HTMLSelectElement).value = String(options.detector);
  getElement("classifier", HTMLSelectElement).value = String(options.classifier ?? "");
  mppInput.value = String(options.mpp ?? "");
  minScoreInput.value = String(minScore);
  getElement("options", HTMLDetailsElement).open = true;
  showFormMessage("Press Analyse to count with this threshold.", minScoreInput);
  submitButton.focus();
}

/** @param {AbortSignal} signal */
async function loadModels(signal) {
  /** @type {Model[]} */
  const models = await requestJson("models", { signal, retryAs: "The list of models" });
  for (const { option, modelTask, defaultModel } of MODEL_FIELDS) {
    const select = getElement(option, HTMLSelectElement);
    /** @type {[string, string][]} */
    const entries = models
      .filter((model) => model.task === modelTask && !model.has_compartment_classes)
      .map(({ name }) => [name, name]);
    setOptions(select, [...entries, ["", "None"]], hasModels ? select.value : defaultModel);
    for (const element of select.options) {
      element.title = models.find(({ name }) => name === element.value)?.description ?? "";
    }
  }
  updateOptionalField(
    "compartments",
    models.filter((model) => model.has_compartment_classes),
  );
  if (!hasModels) showSlideMessage();
  hasModels = true;
}

/**
 * @param {string} option
 * @param {{name: string}[]} models The field is hidden if there are none.
 */
function updateOptionalField(option, models) {
  const select = getElement(option, HTMLSelectElement);
  /** @type {[string, string][]} */
  const entries = models.map(({ name }) => [name, name]);
  setOptions(select, [["", "None"], ...entries], select.value);
  /** @type {HTMLElement} */ (select.closest("label")).hidden = models.length === 0;
}

function resetSlideFields() {
  const mpp = state.slide?.mpp;
  const field = /** @type {HTMLElement} */ (mppInput.closest("label"));
  mppInput.value = "";
  mppInput.required = mpp === null;
  mppInput.placeholder = mpp?.toFixed(4) ?? "Required";
  if (mppInput.required) getElement("options").after(field);
  else getElement("option-fields").append(field);
  regionSelect.value = "";
  showSlideMessage();
}

function showSlideMessage() {
  if (state.slide?.is_fluorescence) showFormMessage(FLUORESCENCE_MESSAGE);
  else if (mppInput.required && !mppInput.value) showFormMessage(MISSING_MPP_MESSAGE, mppInput);
  else showFormMessage("");
}

function updateRegionField() {
  const { regions } = state;
  /** @type {[string, string][]} */
  const entries = regions.map(({ id, properties }) => [id, properties.name]);
  if (regions.length > 1 || (regions.length === 1 && regionSelect.value === ALL_REGIONS)) {
    entries.unshift([ALL_REGIONS, "All regions"]);
  }
  setOptions(regionSelect, [["", "Whole slide"], ...entries], regionSelect.value);
  /** @type {HTMLElement} */ (regionSelect.closest("label")).hidden = regions.length === 0;
  updateSubmitLabel();
}

function updateSubmitLabel() {
  const scope = regionSelect.value === ALL_REGIONS ? "regions" : "region";
  submitButton.textContent = `Analyse ${regionSelect.value ? scope : "slide"}`;
}

/** @param {SubmitEvent} event */
async function handleSubmit(event) {
  event.preventDefault();
  // `aria-disabled`, unlike `disabled`, keeps the focus on the button.
  if (submitButton.ariaDisabled === "true" || !validateForm()) return;
  showFormMessage("");
  submitButton.ariaDisabled = "true";
  await submitJob(buildJobRequest()).catch(showSubmissionError);
  submitButton.ariaDisabled = null;
}

function validateForm() {
  const input = [...form.querySelectorAll("input")].find(({ validity }) => !validity.valid);
  if (input?.validity.valueMissing) {
    showFormError(MISSING_MPP_MESSAGE, input);
  } else if (input) {
    const label = getControlLabel(input);
    showFormError(`“${label}” must be a number from ${input.min} to ${input.max}.`, input);
  } else if (!hasModels) {
    showFormError("The list of models has not loaded yet.");
  }
  return !input && hasModels;
}
