// The undo stack for edits to the open slide.

import { subscribe } from "../state.js";
import { showError } from "../util/alert.js";
import { getElement } from "../util/dom.js";

const button = getElement("undo", HTMLButtonElement);

/** @type {(() => unknown)[]} */
const stack = [];

export function initUndo() {
  button.onclick = undo;
  subscribe(["slide"], () => {
    stack.length = 0;
    button.disabled = true;
  });
}

/** @param {() => unknown} revert */
export function pushUndo(revert) {
  stack.push(revert);
  button.disabled = false;
}

export async function undo() {
  const revert = stack.pop();
  button.disabled = stack.length === 0;
  try {
    await revert?.();
  } catch (error) {
    showError(error);
  }
}
