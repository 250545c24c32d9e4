// Debouncing, delays and cancellation.

/**
 * Invokes `callback` after `delayMs` without another invocation.
 * @param {() => void} callback
 * @param {number} delayMs
 */
export function debounce(callback, delayMs) {
  let timer = 0;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(callback, delayMs);
  };
}

/**
 * Rejects if `signal` is aborted by the end of the delay.
 * @param {number} delayMs
 * @param {AbortSignal} [signal]
 */
export async function sleep(delayMs, signal) {
  await new Promise((resolve) => setTimeout(resolve, delayMs));
  signal?.throwIfAborted();
}

/** Each created AbortSignal aborts the previous one, so stale responses are discarded. */
export function createSignalFactory() {
  let controller = new AbortController();
  return () => {
    controller.abort();
    controller = new AbortController();
    return controller.signal;
  };
}

/** @param {unknown} error */
export function isAbortError(error) {
  return error instanceof DOMException && error.name === "AbortError";
}
