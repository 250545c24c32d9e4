// URLs, errors and retries of HTTP requests.

import { sleep } from "../util/async.js";

const INITIAL_RETRY_DELAY_MS = 500;
const MAX_RETRY_DELAY_MS = 5000;

/** @typedef {Record<string, string | number | null | undefined>} Query */

export class ApiError extends Error {
  /**
   * @param {string} message
   * @param {number} status The HTTP status, or 0 if no response arrived.
   */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/**
 * Relative to the page, so that the viewer works under any path prefix.
 * @param {string} path
 * @param {Query} query Null and undefined values are omitted.
 */
export function buildUrl(path, query = {}) {
  const parameters = new URLSearchParams();
  for (const [name, value] of Object.entries(query)) {
    if (value !== null && value !== undefined) parameters.set(name, String(value));
  }
  return `v1/${path}${parameters.size > 0 ? "?" : ""}${parameters}`;
}

/**
 * Returns the response body, or throws an ApiError with the problem document's `detail`.
 * @param {string} url
 * @param {RequestInit} options
 */
export async function fetchBody(url, options) {
  /** @type {() => never} */
  const throwNetworkError = () => {
    options.signal?.throwIfAborted();
    throw new ApiError("The server cannot be reached.", 0);
  };
  const response = await fetch(url, options).catch(throwNetworkError);
  if (response.ok) return response.blob().catch(throwNetworkError);
  // A reverse proxy's error page is not a problem document.
  const problem = await response.json().catch(() => null);
  options.signal?.throwIfAborted();
  throw new ApiError(
    problem?.detail ?? `the server returned HTTP ${response.status}`,
    response.status,
  );
}

/**
 * Retries `operation` with exponential backoff after network errors and 5xx responses.
 * @template T
 * @param {() => Promise<T>} operation
 * @param {(error: ApiError) => void} onRetry
 * @param {AbortSignal} [signal]
 */
export async function retryTransientErrors(operation, onRetry, signal) {
  for (let delayMs = INITIAL_RETRY_DELAY_MS; ; delayMs *= 2) {
    try {
      return await operation();
    } catch (error) {
      if (!(error instanceof ApiError && (error.status === 0 || error.status >= 500))) throw error;
      onRetry(error);
    }
    await sleep(Math.min(delayMs, MAX_RETRY_DELAY_MS), signal);
  }
}
