// Pieces that several views use.

import { Problem } from "./api.js";
import { h } from "./dom.js";
import { inOrder, number, resourceName, sentence, stopped } from "./format.js";
import { here } from "./route.js";

const MAX_NARROW_COLUMNS = 4;
const COLUMN_KINDS = { "#": ".figure", "*": ".long" };

/**
 * A column is a title and a function from an item to its cell; absent ones are left out. `#` before
 * a title marks figures, and `*` cells that need a line of their own where rows are stacked.
 */
export function table(label, items, columns) {
  const given = columns.filter(Boolean).map(([title, cell]) => (
    { title: title.replace(/^[#*]/, ""), kind: COLUMN_KINDS[title[0]] ?? "", cell }));
  const rows = items.map((item) => {
    const cells = given.map(({ title, kind, cell }) => h(`td${kind}`, { "data-label": title }, cell(item)));
    return h("tr", { "data-key": cells[0].textContent }, cells);
  });
  return h(`div.table${given.length > MAX_NARROW_COLUMNS ? ".wide" : ""}`, { "data-key": label, tabindex: -1 },
    h("table", { "aria-label": label },
      h("thead", h("tr", given.map(({ title, kind }) => h(`th${kind}`, { scope: "col" }, title)))),
      h("tbody", rows)));
}

/** A second, lesser line in a cell. */
export const aside = (...children) => h("div.aside", children);
export const orDash = (count) => (count ? number(count) : h("span.soft", "–"));
export const spaced = (items) => items.map((item, index) => [index > 0 && ", ", item]);
export const tile = (name, figure, ...rest) => h("div.tile", h("span.soft", name), h("strong", figure), rest);

/** Links that set one parameter, and make any `others` changes. Each option is a value and its label. */
export const choice = (label, parameter, options, chosen, others = {}) => h(
  "div.choice", { role: "group", "aria-label": label, "data-key": label },
  options.map(([value, text]) => h(
    "a", { href: here({ ...others, [parameter]: value }), "aria-current": value === chosen && "true" }, text)));

/** As `choice`, for many or lesser options. */
export const menu = (label, parameter, options, chosen = "") => h(
  "select", { "aria-label": label, "data-key": label, "data-parameter": parameter },
  options.map(([value, text]) => h("option", { value, selected: value === chosen && "" }, text)));

/** The chosen resource, and the control that chooses. */
export function resourceChoice(names, asked) {
  const resources = inOrder([...names]);
  const resource = resources.includes(asked) ? asked : resources[0] ?? "cpu";
  const options = resources.map((name) => [name, resourceName(name)]);
  return [resource, choice("Resource", "resource", options, resource)];
}

export const filterBox = (label, value = "") => h("input.filter", {
  type: "search", "data-parameter": "filter", "aria-label": label, placeholder: label, value,
  maxlength: 700, spellcheck: "false", autocapitalize: "off",
});

/** The items whose text holds every word. */
export function matching(items, textOf, filter = "") {
  const words = filter.toLowerCase().match(/\S+/g) ?? [];
  return items.filter((item) => words.every((word) => textOf(item).toLowerCase().includes(word)));
}

/** A heading with links up the tree from a queue. */
export function trail(root, queue = "") {
  const steps = queue ? queue.split(".") : [];
  const link = (depth, text) => (depth === steps.length ? text
    : [h("a", { href: here({ queue: steps.slice(0, depth).join(".") }) }, text), " / "]);
  return h("h1", { "data-subject": queue || null }, link(0, root), steps.map((step, index) => link(index + 1, step)));
}

export const offsetOf = (route) => Math.max(0, Math.floor(route.offset) || 0);

/** Links to the pages around the one that starts at `offset`, if there are any. */
export function pager(label, offset, size, total) {
  const link = (start, text) => h("a", { href: here({ offset: start || "" }), "data-key": text }, text);
  return total > size && h("nav.pager", { "aria-label": label },
    h("span.soft", `${number(offset + 1)} to ${number(Math.min(total, offset + size))} of ${number(total)}`),
    offset > 0 && link(Math.max(0, offset - size), "‹ Previous"), offset + size < total && link(offset + size, "Next ›"));
}

export const legend = (entries) => h("ul.legend",
  entries.filter(Boolean).map(([kind, text]) => h("li", h(`i.${kind}`), text)));

export const facts = (pairs) => h("dl.facts", pairs.filter(([, value]) => value).map(
  ([name, value]) => [h("dt", { "data-key": name }, name), h("dd", { "data-key": name }, value)]));

/** A bar, as a share of the width. */
export const bar = (kind, share) => h(
  `rect.${kind}`, { width: `${100 * Math.max(0, Math.min(1, share || 0))}%`, height: "100%" });

export const meter = (...bars) => h("svg.meter", { "aria-hidden": "true" }, bar("room", 1), bars);

/** What `meanwhile` gave: drawn if it is an answer, or else a line that says why there is none. */
export function late(answer, waiting, draw) {
  if (!answer) return h("p.soft", waiting);
  return answer instanceof Problem ? h("p.bad", stopped(sentence(answer.message))) : draw(answer);
}

/** A name that nothing has, or several have, with links to the names to try. */
export function mistake(problem, parameter) {
  const hint = problem.message.search(/; (did you mean|say which)/);
  const links = problem.near.map((name) => h("a", { href: here({ [parameter]: name }) }, name));
  return h("div.mistake",
    h("p", stopped(sentence(hint < 0 ? problem.message : problem.message.slice(0, hint)))),
    links.length > 0 && h("p", "Did you mean ", spaced(links), "?"));
}
