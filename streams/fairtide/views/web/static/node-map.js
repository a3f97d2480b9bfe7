// A square for each node, and moving among them.

import { h } from "./dom.js";
import { amount, counted, isBytes, number, resourceName, sum } from "./format.js";
import { nodeName } from "./links.js";
import { legend } from "./parts.js";
import { go, here } from "./route.js";

const MAX_SQUARES = 10_000;
const MANY_SQUARES = 600;
const LEVELS = 8;
const CHOSEN = "chosen-node";
const byName = new Intl.Collator("en", { numeric: true }).compare;

const grouped = (nodes, keyOf) => [...Map.groupBy(nodes, keyOf)].sort(([a], [b]) => byName(a, b));

export function nodeMap(nodes, way, settings) {
  const drawing = { ...settings, small: nodes.length > MANY_SQUARES, share: Math.min(1, MAX_SQUARES / nodes.length) };
  const lacks = ([, members]) => !members.some((node) => node.allocatable[drawing.column]);
  const key = [["level0", "Empty"], ["level4", "Part allocated"], [`level${LEVELS}`, "Full"],
    ["level0.kept", "Held for a waiting pod"], ["level0.closed", "Takes no new pods"],
    ["none", `No ${resourceName(drawing.resource)}`]];
  return [
    legend(key.map(([kind, text]) => [`square.${kind}`, text])),
    grouped(nodes, way.section).sort((a, b) => lacks(a) - lacks(b))
      .map(([name, members]) => section(name, members, way, drawing)),
  ];
}

/** What is free: so nothing on a node that takes no pods. */
function room(nodes, { resource, column }) {
  const total = (key, among) => sum(among.map((node) => node[key][column] ?? 0));
  const [whole, free] = [total("allocatable", nodes), total("free", nodes)];
  const held = total("free", nodes.filter((node) => node.held_for));
  const closed = total("available", nodes) - free;
  return whole > 0 && [`${amount(resource, free)} of ${amount(resource, whole)} free`,
    held > 0 && `${amount(resource, held)} of them held`,
    closed > 0 && `${amount(resource, closed)} more on closed nodes`].filter(Boolean).join(", ");
}

function section(name, nodes, way, drawing) {
  const shown = nodes.slice(0, Math.ceil(nodes.length * drawing.share));
  const [count, title, free] = [counted(nodes.length, "node"), way.title(nodes[0]), room(nodes, drawing)];
  const isNamed = typeof title === "string" && title !== "";
  const blocks = Map.groupBy(nodes, way.block);
  return h("section.group", { "data-key": name },
    h("div.heading", h("h2", isNamed ? title : count), isNamed ? h("span", count) : title,
      h("span.soft", free ? `${resourceName(drawing.resource)}: ${free}` : `No ${resourceName(drawing.resource)}`)),
    h(`div.blocks${drawing.small ? ".small" : ""}`, {
      role: "listbox", tabindex: 0, "aria-label": isNamed ? title : count,
      "aria-activedescendant": shown.some((node) => node.id === drawing.chosen) && CHOSEN,
    }, grouped(shown, way.block).map(([label, members]) => block(label, members, blocks.get(label), drawing))),
    shown.length < nodes.length && h("p.soft", `The first ${number(shown.length)}. Filter to see others.`));
}

const block = (label, shown, all, drawing) => h(`div.block${label ? ".domain" : ""}`,
  { role: "group", "aria-label": label || null, "data-key": label },
  label && h("div.label", h("strong", label), " ", h("span.soft", room(all, drawing))),
  h("div.squares", shown.toSorted((a, b) => byName(a.id, b.id)).map((node) => square(node, drawing))));

function square(node, { resource, column, chosen, small }) {
  const [whole = 0, unused = 0, free = 0] = [node.allocatable[column], node.available[column], node.free[column]];
  // Only a node with nothing unused looks full, and only one with nothing taken looks empty.
  const level = unused <= 0 ? LEVELS : Math.min(LEVELS - 1, Math.ceil(LEVELS * (1 - unused / whole)));
  const marks = `${node.held_for ? ".kept" : ""}${node.schedulable ? "" : ".closed"}`;
  const isChosen = node.id === chosen;
  const title = `${nodeName(node.id)}: ${amount(resource, free)} of ${amount(resource, whole)} free`;
  return h(`i.square.${whole ? `level${level}` : "none"}${marks}`, {
    role: "option", "data-key": node.id, id: isChosen && CHOSEN, "aria-selected": isChosen && "true",
    title, "aria-label": title,
  }, !small && free > 0 && free < 1000 && !isBytes(resource) && number(free));
}

function choose(element, settings) {
  if (!element) return;
  document.getElementById(CHOSEN)?.removeAttribute("id");
  element.id = CHOSEN; // at once, since the next key may come before the next drawing
  go(here({ node: element.dataset.key }), settings);
}

/** The square nearest to this one in the next row, up (-1) or down (1). */
function beyond(from, squares, direction) {
  const { x, y } = from.getBoundingClientRect();
  const distance = (each) => {
    const box = each.getBoundingClientRect();
    const ahead = (box.y - y) * direction;
    return ahead > 1 ? ahead * innerWidth + Math.abs(box.x - x) : Infinity;
  };
  const distances = squares.map(distance);
  const least = Math.min(...distances);
  return least < Infinity && squares[distances.indexOf(least)];
}

const MOVES = {
  ArrowLeft: (from, squares) => squares[squares.indexOf(from) - 1],
  ArrowRight: (from, squares) => squares[squares.indexOf(from) + 1],
  ArrowUp: (from, squares) => beyond(from, squares, -1),
  ArrowDown: (from, squares) => beyond(from, squares, 1),
  Home: (_, squares) => squares[0],
  End: (_, squares) => squares.at(-1),
};

document.addEventListener("click", ({ target }) => choose(target.closest?.(".squares .square")));
document.addEventListener("keydown", (event) => {
  if (!event.target.matches?.(".blocks") || !MOVES[event.key] || event.altKey || event.metaKey) return;
  event.preventDefault();
  const from = event.target.querySelector(`#${CHOSEN}`);
  const next = from ? MOVES[event.key](from, [...document.querySelectorAll(".squares .square")])
    : event.target.querySelector(".square");
  if (!next) return;
  choose(next, { replace: Boolean(from) });
  next.closest(".blocks").focus({ preventScroll: true });
  next.scrollIntoView({ block: "nearest" });
});
