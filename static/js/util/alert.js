// The error banner over the slide.

import { isAbortError } from "./async.js";
import { getElement, setText } from "./dom.js";
import { formatErrorMessage } from "./format.js";

const MAX_MESSAGE_COUNT = 3;
const DEFAULT_KEY = Symbol();

/** @type {Map<symbol, string>} */
const messages = new Map();

/**
 * @param {unknown} error
 * @param {symbol} [key] Identifies the message for `hideError`; it replaces one with the same key.
 */
export function showError(error, key = DEFAULT_KEY) {
  if (isAbortError(error)) return;
  messages.set(key, formatErrorMessage(error));
  renderMessages();
}

/** @param {symbol} [key] */
export function hideError(key = DEFAULT_KEY) {
  if (messages.delete(key)) renderMessages();
}

export function hideAllErrors() {
  messages.clear();
  renderMessages();
}

function renderMessages() {
  const distinctMessages = [...new Set(messages.values())].slice(0, MAX_MESSAGE_COUNT);
  setText(getElement("alert-text"), distinctMessages.join("\n"));
  getElement("alert").hidden = messages.size === 0;
}
