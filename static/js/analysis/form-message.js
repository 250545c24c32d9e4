// Shows the analysis form's message beside the control that it concerns, using the form's labels.

import { getElement } from "../util/dom.js";
import { formatErrorMessage } from "../util/format.js";

const form = getElement("analysis");
const message = getElement("form-message");

/** Each control's id is the name of its job option. @param {string} optionName */
function findControl(optionName) {
  return [...form.querySelectorAll("input, select")].find(({ id }) => id === optionName);
}

/** @param {Element | undefined} control */
export function getControlLabel(control) {
  return control?.closest("label")?.querySelector("span")?.textContent;
}

/**
 * @param {string} text
 * @param {Element} [control] Without it, the message appears above the Analyse button.
 */
export function showFormMessage(text, control) {
  for (const element of form.querySelectorAll("[aria-describedby]")) {
    element.removeAttribute("aria-describedby");
    element.ariaInvalid = null;
  }
  message.textContent = text;
  if (!control) return getElement("analyse").before(message);
  control.setAttribute("aria-describedby", message.id);
  control.closest("label")?.after(message);
}

/**
 * @param {string} text
 * @param {Element} [control]
 */
export function showFormError(text, control) {
  showFormMessage(text, control);
  if (!(control instanceof HTMLElement)) return;
  control.ariaInvalid = "true";
  control.closest("details")?.setAttribute("open", "");
  control.focus();
  message.scrollIntoView({ block: "nearest" });
}

/** @param {unknown} error An API error, which names options in backticks. */
export function showSubmissionError(error) {
  const text = formatErrorMessage(error);
  const optionNames = [...text.matchAll(/`(\w+)`/g)].map((match) => match[1]);
  showFormError(translateOptionNames(text), optionNames.map(findControl).find(Boolean));
}

/** Replaces API option names and flags with the form's labels. @param {string} text */
export function translateOptionNames(text) {
  return text
    .replace(/leave `?(cells|artefacts)`? out of `tasks`/i, (_, task) => {
      const label = getControlLabel(findControl(task === "cells" ? "detector" : "segmenter"));
      return `set “${label}” to None`;
    })
    .replace(/(?:(?:the )?option )?`(\w+)`(?: option)?(?: \(--[^)]*\))?/gi, (match, name) => {
      const label = getControlLabel(findControl(name));
      return label ? `“${label}”` : match;
    });
}
