// DOM helpers. Strings are inserted as text nodes, never as HTML.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

/**
 * @template {HTMLElement} [T=HTMLElement]
 * @param {string} id
 * @param {new () => T} [type]
 * @returns {T}
 */
export function getElement(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof (type ?? HTMLElement))) {
    throw new Error(`element #${id} is missing or has the wrong type`);
  }
  return /** @type {T} */ (element);
}

/** @param {string} selector */
export function findElements(selector) {
  return /** @type {HTMLElement[]} */ ([...document.querySelectorAll(selector)]);
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<NoInfer<HTMLElementTagNameMap[Tag]>>} properties
 * @param {...(Node | string)} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function createElement(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  element.append(...children);
  return Object.assign(element, properties);
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {...Node} children
 */
export function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS(SVG_NAMESPACE, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, `${value}`);
  element.append(...children);
  return element;
}

/** @param {string} name A symbol's id in icons.svg. */
export function createIcon(name) {
  const symbol = createSvgElement("use", { href: `static/icons.svg#${name}` });
  return createSvgElement("svg", { class: "icon", "aria-hidden": "true" }, symbol);
}

/**
 * @param {string} icon
 * @param {string} label
 * @param {() => void} onclick
 */
export function createIconButton(icon, label, onclick) {
  const properties = { className: "ghost", ariaLabel: label, title: label, onclick };
  return createElement("button", properties, createIcon(icon));
}

/** @param {number[]} color */
export function createSwatch(color) {
  const element = createElement("span", { className: "swatch" });
  element.style.background = `rgb(${color})`;
  return element;
}

/** @param {string} text */
export function createNote(text) {
  return createElement("p", { className: "note" }, text);
}

/** @typedef {[term: Node | string, value: Node | string, className?: string]} DefinitionRow */

/** @param {DefinitionRow[]} rows */
export function createDefinitionList(rows) {
  const items = rows.flatMap(([term, value, className = ""]) => [
    createElement("dt", { className }, term),
    createElement("dd", {}, value),
  ]);
  return createElement("dl", {}, ...items);
}

/**
 * Leaves equal text untouched, which preserves a text selection across updates.
 * @param {HTMLElement} element
 * @param {string} text
 */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * Updates the options in place, so that an open dropdown stays open.
 * @param {HTMLSelectElement} select
 * @param {[value: string, label: string][]} entries
 * @param {string} selectedValue The first option is selected if none has this value.
 */
export function setOptions(select, entries, selectedValue) {
  select.length = entries.length;
  entries.forEach(([value, label], index) => {
    select.options[index].value = value;
    setText(select.options[index], label);
  });
  select.selectedIndex = Math.max(
    0,
    entries.findIndex(([value]) => value === selectedValue),
  );
}

/**
 * Restores the focus to the new element that has the focused element's id.
 * @param {HTMLElement} container
 * @param {Node[]} children
 */
export function replaceChildrenKeepingFocus(container, children) {
  const focusedId = container.querySelector(":focus")?.id;
  container.replaceChildren(...children);
  if (focusedId) document.getElementById(focusedId)?.focus({ preventScroll: true });
}
