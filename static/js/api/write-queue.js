// Sends edits to the server in order, retrying until each is stored.

import { requestJson } from "./client.js";

/** @type {Promise<unknown>} */
let lastWrite = Promise.resolve();
let pendingWriteCount = 0;

addEventListener("beforeunload", (event) => {
  if (pendingWriteCount > 0) event.preventDefault();
});

/**
 * @param {string} path
 * @param {import("./client.js").RequestOptions} options The request must be idempotent.
 */
export function enqueueWrite(path, options) {
  pendingWriteCount++;
  const write = lastWrite
    .then(() => requestJson(path, { retryAs: "Your edit", ...options }))
    .finally(() => pendingWriteCount--);
  lastWrite = write.catch(() => {});
  return write;
}

export function waitForWrites() {
  return lastWrite;
}

/** A version 4 UUID. `crypto.randomUUID` is missing on pages served over plain HTTP. */
export function createUuid() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  bytes[6] = (bytes[6] & 0x0f) | 0x40;
  bytes[8] = (bytes[8] & 0x3f) | 0x80;
  const hex = Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
  return hex.replace(/^(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
}
