// The URL fragment, which stores the slide, the job and the view.

/** @typedef {Record<string, string | null>} UrlChanges A null value deletes the parameter. */

/** @param {string} name */
export function getUrlParameter(name) {
  return new URLSearchParams(location.hash.slice(1)).get(name);
}

/** Does not add a history entry or fire `hashchange`. @param {UrlChanges} changes */
export function updateUrlParameters(changes) {
  const parameters = new URLSearchParams(location.hash.slice(1));
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) parameters.delete(name);
    else parameters.set(name, value);
  }
  history.replaceState(null, "", `#${parameters}`);
}

/** Empty values are omitted. @param {Record<string, string | null | undefined>} parameters */
export function buildFragment(parameters) {
  const entries = Object.entries(parameters).flatMap(([name, value]) =>
    value ? [[name, value]] : [],
  );
  return `#${new URLSearchParams(entries)}`;
}
