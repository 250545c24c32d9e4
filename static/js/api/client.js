// The API client: authenticates on 401, and retries idempotent requests.

import { setState, state } from "../state.js";
import { hideError, showError } from "../util/alert.js";
import { signIn } from "./sign-in.js";
import { ApiError, buildUrl, fetchBody, retryTransientErrors } from "./transport.js";

/**
 * @typedef {object} RequestOptions
 * @property {import("./transport.js").Query} [query]
 * @property {object} [body] A Blob is sent unchanged, any other object as JSON.
 * @property {string} [method] Defaults to POST if `body` is set, else GET.
 * @property {AbortSignal} [signal]
 * @property {string} [retryAs] Enables retries, and names the resource in the error banner.
 */

let retryingRequestCount = 0;

/**
 * @param {string} path
 * @param {RequestOptions} options
 * @returns {Promise<any>}
 */
export async function requestJson(path, options = {}) {
  const text = await (await requestBlob(path, options)).text();
  options.signal?.throwIfAborted();
  return text ? JSON.parse(text) : null;
}

/**
 * @param {string} path
 * @param {RequestOptions} options
 */
export async function requestBlob(path, { query, body, method, signal, retryAs }) {
  const send = () =>
    sendAuthenticated(buildUrl(path, query), {
      method: method ?? (body ? "POST" : "GET"),
      body: body instanceof Blob ? body : JSON.stringify(body),
      signal,
    });
  if (!retryAs) return send();

  const errorKey = Symbol();
  let hasFailed = false;
  const onRetry = (/** @type {ApiError} */ { status, message }) => {
    if (!hasFailed) retryingRequestCount++;
    hasFailed = true;
    const verb = method ? "saved" : "loaded";
    const cause = status === 0 ? message : `${retryAs} could not be ${verb}: ${message}.`;
    showError(`${cause} Retrying…`, errorKey);
  };
  try {
    return await retryTransientErrors(send, onRetry, signal);
  } finally {
    hideError(errorKey);
    if (hasFailed && --retryingRequestCount === 0 && !signal?.aborted) {
      setState({ reconnectCount: state.reconnectCount + 1 });
    }
  }
}

/**
 * @param {string} url
 * @param {RequestInit} options
 */
async function sendAuthenticated(url, options) {
  for (;;) {
    try {
      return await fetchBody(url, options);
    } catch (error) {
      if (!(error instanceof ApiError && error.status === 401)) throw error;
      await signIn();
    }
  }
}
