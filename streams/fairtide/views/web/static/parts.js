// Pieces that several views use.

import { h } from "./dom.js";
import { inOrder, resourceName, sentence } from "./format.js";
import { here, to } from "./route.js";

/** Columns are titles, with `#` before those of figures. A row is its cells. */
export function table(label, columns, rows) {
  const kinds = columns.map((title) => (title.startsWith("#") ? ".figure" : ""));
  const titles = columns.map((title, i) => h(`th${kinds[i]}`, { scope: "col" }, title.replace("#", "")));
  return h("div.scroll", h("table", { "aria-label": label },
    h("thead", h("tr", titles)),
    h("tbody", rows.map((cells) => h("tr", cells.map((cell, i) => h(`td${kinds[i]}`, cell)))))));
}

/** Links that set one parameter. Each option is a value and its label. */
export const choice = (label, parameter, options, chosen) => h(
  "div.choice", { role: "group", "aria-label": label },
  options.map(([value, text]) => h(
    "a", { href: here({ [parameter]: value }), "aria-current": value === chosen && "true" }, text)));

/** The chosen resource, and the control that chooses. */
export function resourceChoice(names, asked) {
  const resources = inOrder([...names]);
  const resource = resources.includes(asked) ? asked : resources[0] ?? "cpu";
  const options = resources.map((name) => [name, resourceName(name)]);
  return [resource, choice("Resource", "resource", options, resource)];
}

export const filterBox = (label, value = "") => h("input", {
  type: "search", "data-parameter": "filter", "aria-label": label, placeholder: label, value,
  maxlength: 700, spellcheck: "false",
});

export const matching = (items, nameOf, text = "") => items.filter(
  (item) => nameOf(item).toLowerCase().includes(text.trim().toLowerCase()));

export const legend = (entries) => h("ul.legend",
  entries.map(([kind, text]) => h("li", h(`i.${kind}`), text)));

export const facts = (pairs) => h("dl.facts",
  pairs.filter(([, value]) => value).map(([name, value]) => [h("dt", name), h("dd", value)]));

/** A bar, as a share of the width. */
export const bar = (kind, share) => h(
  `rect.${kind}`, { width: `${100 * Math.max(0, Math.min(1, share || 0))}%`, height: "100%" });

export const meter = (...bars) => h("svg.meter", { "aria-hidden": "true" }, bar("room", 1), bars);

export const podLink = (pod) => h("a", { href: to("pods", { pod }) }, pod);
export const nodeLink = (node) => h("a", { href: to("nodes", { node }) }, node);
export const queueLink = (queue) => h("a", { href: to("queues", { queue }) }, queue);
export const spaced = (items) => items.map((item, index) => [index > 0 && ", ", item]);

/** A name that nothing has, or several have, with links to the names to try. */
export function mistake(problem, parameter) {
  const hint = problem.message.search(/; (did you mean|say which)/);
  const links = problem.near.map((name) => h("a", { href: here({ [parameter]: name }) }, name));
  return h("div.mistake",
    h("p", sentence(hint < 0 ? problem.message : problem.message.slice(0, hint)), "."),
    links.length > 0 && h("p", "Did you mean ", spaced(links), "?"));
}
