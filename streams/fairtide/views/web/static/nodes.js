// A square for each node, grouped by type, and one node in full.

import { Problem, recall } from "./api.js";
import { h } from "./dom.js";
import { amount, amountOf, counted, inOrder, listed, number, percent, resourceName } from "./format.js";
import * as parts from "./parts.js";
import { here, slideTo, to } from "./route.js";

const MAX_SQUARES = 10_000;
const MANY_SQUARES = 600;
const LEVELS = 8;

export async function nodesView(route) {
  const [map, chosen] = await Promise.all([
    recall("node-map", { at: route.at }),
    route.node && recall("nodes", { node: route.node, at: route.at }),
  ]);
  if (map instanceof Problem) return parts.mistake(map, "node");
  const [resource, resources] = parts.resourceChoice(map.resources, route.resource);
  const nodes = parts.matching(map.nodes, (node) => node.id, route.filter);
  const byType = new Map(map.types.map((type) => [type.id, []]));
  for (const node of nodes) byType.get(node.node_type)?.push(node);
  const row = chosen?.nodes?.[0];
  const drawing = {
    resource, column: map.resources.indexOf(resource), small: nodes.length > MANY_SQUARES,
    chosen: row && `${row.cluster}/${row.name}`, share: Math.min(1, MAX_SQUARES / nodes.length),
  };
  const groups = map.types.filter((type) => byType.get(type.id).length)
    .map((type) => group(type, byType.get(type.id), drawing));
  const key = [["level0", "Empty"], ["level4", "Part allocated"], [`level${LEVELS}`, "Full"],
    ["level0.kept", "Held for a waiting pod"], ["level0.closed", "Takes no new pods"],
    ["none", `No ${resourceName(resource)}`]];
  return [
    h("div.toolbar", h("h1", "Nodes"), resources, parts.filterBox("Filter nodes", route.filter)),
    h("div.split.map",
      h("div", parts.legend(key.map(([kind, text]) => [`square.${kind}`, text])),
        groups.length ? groups : h("p.soft", "No nodes to show.")),
      h("aside.card", { "aria-label": "Node" }, row ? detail(row)
        : chosen ? parts.mistake(chosen, "node")
          : h("p.soft", "Choose a square, or move through them with the arrow keys, to see that node."))),
  ];
}

const taintText = ({ key, value, effect = "NoSchedule" }) => `${key}${value ? `=${value}` : ""}:${effect}`;
const tags = ({ labels, taints }) => [
  ...Object.entries(labels).map(([name, value]) => h("span.tag", `${name}=${value}`)),
  ...taints.map((taint) => h("span.tag.warm", taintText(taint))),
];

function group(type, nodes, drawing) {
  const { resource, column, small, share, chosen } = drawing;
  const sum = (key) => nodes.reduce((total, node) => total + (node[key][column] ?? 0), 0);
  const [whole, free] = [sum("allocatable"), sum("available")];
  const shown = nodes.slice(0, Math.ceil(nodes.length * share));
  const name = counted(nodes.length, "node");
  return h("section.group",
    h("div.heading", h("h2", name), tags(type), h("span.soft", whole
      ? `${resourceName(resource)}: ${percent(whole - free, whole)} allocated, ${amount(resource, free)} of ${amount(resource, whole)} free`
      : `No ${resourceName(resource)}`)),
    h(`div.squares${small ? ".small" : ""}`, {
      role: "listbox", tabindex: 0, "aria-label": name,
      "aria-activedescendant": shown.some((node) => node.id === chosen) && "chosen-node",
    }, shown.map((node) => square(node, drawing))),
    shown.length < nodes.length && h("p.soft", `The first ${number(shown.length)}. Filter to see others.`));
}

function square(node, { resource, column, chosen }) {
  const [whole = 0, free = 0] = [node.allocatable[column], node.available[column]];
  // Only a node with nothing free looks full, and only one with nothing taken looks empty.
  const level = free <= 0 ? LEVELS : Math.min(LEVELS - 1, Math.ceil(LEVELS * (1 - free / whole)));
  const marks = `${node.held_for ? ".kept" : ""}${node.schedulable ? "" : ".closed"}`;
  const isChosen = node.id === chosen;
  return h(`i.square.${whole ? `level${level}` : "none"}${marks}`, {
    role: "option", "data-node": node.id, id: isChosen && "chosen-node", "aria-selected": isChosen && "true",
    title: `${node.id}: ${amount(resource, free)} of ${amount(resource, whole)} free`,
  });
}

function detail(node) {
  const rows = inOrder(Object.keys(node.allocatable)).map((name) => {
    const [whole, free] = [amountOf(node.allocatable, name), amountOf(node.available, name)];
    return [resourceName(name), parts.meter(parts.bar("held", 1 - free / whole)),
      amount(name, free), amount(name, whole)];
  });
  const lines = (items) => items.length > 0 && items.map((item) => h("div", item));
  return [
    h("h2", node.name),
    h("p", tags(node)),
    parts.table("Resources", ["Resource", "Allocated", "#Free", "#Total"], rows),
    parts.facts([
      ["Cluster", node.cluster],
      ["New pods", node.schedulable ? "Accepted" : "Not accepted"],
      ["Held for", node.held_for && h("a", { href: to("pods", { text: node.held_for }) }, node.held_for)],
      ["Pods", Object.entries(node.pods).map(([state, count]) => `${count} ${state}`).join(", ") || "None"],
      ...node.allocated.map(({ priority, resources }) => [`Priority ${priority}`, listed(resources)]),
      ["Other schedulers", listed(node.held_by_others)],
      ["Measured use", lines(node.usage.map(({ queue, resources }) => [parts.queueLink(queue), ` ${listed(resources)}`]))],
      ["Reclaimable", node.reclaimable && listed(node.reclaimable)],
    ]),
  ];
}

function choose(element) {
  if (!element) return;
  document.querySelector("#chosen-node")?.removeAttribute("id");
  element.id = "chosen-node"; // at once, since the next key may come before the next drawing
  element.scrollIntoView({ block: "nearest" });
  slideTo(here({ node: element.dataset.node }));
}

document.addEventListener("click", (event) => choose(event.target.closest?.("[data-node]")));
document.addEventListener("keydown", (event) => {
  if (!event.target.matches?.(".squares") || event.altKey || event.metaKey) return;
  const squares = [...event.target.children];
  const across = getComputedStyle(event.target).gridTemplateColumns.split(" ").length;
  const move = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across,
    Home: -Infinity, End: Infinity }[event.key];
  if (!move) return;
  event.preventDefault();
  const index = squares.findIndex((each) => each.id === "chosen-node");
  choose(squares[index < 0 ? 0 : Math.max(0, Math.min(squares.length - 1, index + move))]);
});
