// All that the page shows follows from its address, so any view can be shared as a link.

/** `#/pods?pod=a` as `{view: "pods", pod: "a"}`. */
export function route() {
  const [, view, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)/s);
  return { ...Object.fromEntries(new URLSearchParams(query)), view: view || "queues" };
}

function address({ view, ...parameters }) {
  const given = Object.entries(parameters).filter(([, value]) => value || value === 0);
  const query = String(new URLSearchParams(given)).replace(/%2F|%3A|%40/g, decodeURIComponent);
  return `#/${view}${query && "?"}${query}`;
}

/** This address with some parameters changed. */
export const here = (changes) => address({ ...route(), ...changes });

/** Another view, at the same moment and of the same resource. */
export function to(view, parameters = {}) {
  const { at, resource } = route();
  return address({ view, at, resource, ...parameters });
}

/** Back returns to where the reader is now, unless that is replaced. */
export function go(href, { replace = false } = {}) {
  if (replace) location.replace(href);
  else location.hash = href;
}
