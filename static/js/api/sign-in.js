// The dialog that exchanges the token for a session cookie.

import { setState, state } from "../state.js";
import { createSignalFactory, isAbortError } from "../util/async.js";
import { getElement } from "../util/dom.js";
import { formatErrorMessage } from "../util/format.js";
import { ApiError, buildUrl, fetchBody, retryTransientErrors } from "./transport.js";

const dialog = getElement("sign-in", HTMLDialogElement);
const tokenInput = getElement("token", HTMLInputElement);
const errorMessage = getElement("sign-in-error");
const createSignal = createSignalFactory();

/** @type {Promise<unknown> | undefined} Shared by all requests that received 401. */
let dialogClosed;

/** Resolves when the dialog closes. If it was dismissed, the next 401 response reopens it. */
export function signIn() {
  if (!dialog.open) {
    dialogClosed = new Promise((resolve) =>
      dialog.addEventListener("close", resolve, { once: true }),
    );
    dialog.showModal();
  }
  return dialogClosed;
}

getElement("sign-in-form").onsubmit = async (event) => {
  event.preventDefault();
  const signal = createSignal();
  try {
    // The Headers constructor throws TypeError for a token that no header can carry.
    const headers = new Headers({ Authorization: `Bearer ${tokenInput.value}` });
    await retryTransientErrors(
      () => fetchBody(buildUrl("session"), { method: "POST", headers, signal }),
      (error) => errorMessage.replaceChildren(`${formatErrorMessage(error)} Retrying…`),
      signal,
    );
    errorMessage.replaceChildren();
    dialog.close();
    setState({ reconnectCount: state.reconnectCount + 1 });
  } catch (error) {
    if (isAbortError(error)) return;
    const isRejected = !(error instanceof ApiError) || error.status === 401;
    errorMessage.textContent = isRejected
      ? "That token was not accepted."
      : formatErrorMessage(error);
  }
  tokenInput.value = "";
};
