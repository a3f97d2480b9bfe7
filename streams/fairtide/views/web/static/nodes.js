// The nodes by flavor, type or topology, and those that have GPUs free.

import { Problem, recall } from "./api.js";
import { h } from "./dom.js";
import { amount, counted, inOrder, lastPart, number, resourceName } from "./format.js";
import { nodeLink } from "./links.js";
import { nodeCard, tags } from "./node-card.js";
import { nodeMap } from "./node-map.js";
import * as parts from "./parts.js";

const MAX_LISTED = 50;
const HOSTNAME = "kubernetes.io/hostname";
const WHOLE_COUNTS = ["1", "2", "4", "8"];

export async function nodesView(route) {
  const wanted = [...WHOLE_COUNTS, "part"].includes(route.free) ? route.free : "";
  const [map, chosen] = await Promise.all([
    recall("node-map", { at: route.at, devices: Boolean(wanted) }),
    route.node && recall("nodes", { node: route.node, at: route.at }),
  ]);
  if (map instanceof Problem) return parts.mistake(map, "node");
  const [resource, resources] = parts.resourceChoice(map.resources, route.resource);
  const gpu = map.accelerators.includes(resource) ? resource : inOrder(map.accelerators)[0];
  const types = new Map(map.types.map((type) => [type.id, type]));
  const named = parts.matching(map.nodes, (node) => searched(node, types.get(node.node_type)), route.filter);
  const nodes = wanted && gpu ? withFree(named, map.resources.indexOf(gpu), wanted) : named;
  const ways = groupings(map, types);
  const way = ways.find(({ name }) => name === route.by) ?? ways[0];
  const row = chosen?.nodes?.[0];
  const drawing = { resource, column: map.resources.indexOf(resource), chosen: row && `${row.cluster}/${row.name}` };
  return [
    h("div.toolbar", h("h1", "Nodes"), resources,
      ways.length > 1 && parts.choice("Group by", "by", ways.map(({ name }) => [name, `By ${lastPart(name)}`]), way.name),
      gpu && freeMenu(gpu, wanted), parts.filterBox("Filter nodes", route.filter)),
    h("div.split.map",
      h("div", nodes.length ? nodeMap(nodes, way, drawing) : h("p.soft", "No node matches."),
        wanted && gpu && nodes.length > 0 && roomiest(nodes, map, gpu, drawing.chosen)),
      h("aside.card", { "aria-label": "Node", "data-subject": chosen && (row?.name ?? route.node), tabindex: -1 },
        row ? nodeCard(row, chosen.detail)
          : chosen ? parts.mistake(chosen, "node")
            : h("p.soft", "Choose a square, or move through them with the arrow keys, to see that node. ",
              "The number on a square is what is free."))),
  ];
}

const searched = (node, type) => [node.id, node.flavor, ...node.domain, ...Object.values(type?.labels ?? {})].join(" ");

const withFree = (nodes, column, wanted) => nodes.filter(
  (node) => (wanted === "part" ? node.free[column] > 0 : node.whole[column] >= wanted));

function freeMenu(gpu, wanted) {
  const name = resourceName(gpu);
  return parts.menu(`Free ${name}s`, "free", [["", "All nodes"], ["part", `Any part of a ${name} free`],
    ...WHOLE_COUNTS.map((count) => [count, `${counted(Number(count), `whole ${name}`)} free`])], wanted);
}

/** The domain at a level, from 1, without the cluster where there is only one. */
function domainNamer({ nodes, levels }) {
  const start = new Set(nodes.map((node) => node.id.split("/")[0])).size > 1 ? 0 : 1;
  return (node, depth) => (node.domain.length ? node.domain.slice(start, depth + 1).join(" / ")
    : levels.length ? "In no domain" : "");
}

/** Each way has a node's `section`, that section's `title`, and the node's `block` within it. */
function groupings(map, types) {
  const domain = domainNamer(map);
  const levels = map.levels.filter((level) => level !== HOSTNAME);
  const block = (node) => (levels.length ? domain(node, levels.length) : "");
  const flavor = (node) => node.flavor || "No flavor";
  return [
    map.nodes.some((node) => node.flavor) && { name: "flavor", section: flavor, title: flavor, block },
    { name: "type", section: (node) => node.node_type, title: (node) => tags(types.get(node.node_type)), block },
    ...levels.map((name, index) => ({
      name, section: (node) => domain(node, index), title: (node) => domain(node, index),
      block: (node) => domain(node, index + 1),
    })),
  ].filter(Boolean);
}

function roomiest(nodes, map, gpu, chosen) {
  const [column, domain] = [map.resources.indexOf(gpu), domainNamer(map)];
  const sorted = nodes.toSorted((a, b) => Boolean(a.held_for) - Boolean(b.held_for) || b.free[column] - a.free[column]);
  const depth = map.levels.filter((level) => level !== HOSTNAME).length;
  const free = (name) => [`#${resourceName(name)} free`, (node) => amount(name, node.free[map.resources.indexOf(name)])];
  return h("section.roomiest",
    h("h2", nodes.length > MAX_LISTED ? `The ${MAX_LISTED} roomiest of ${number(nodes.length)}` : "The roomiest first"),
    parts.table("Nodes with room", sorted.slice(0, MAX_LISTED), [
      ["*Node", (node) => [nodeLink(node.id, node.id === chosen), node.held_for && [" ", h("span.tag.warm", "held")],
        parts.aside([node.flavor, depth && domain(node, depth)].filter(Boolean).join(" · "))]],
      [`#Whole ${resourceName(gpu)}s`, (node) => number(node.whole[column])],
      ...[gpu, "cpu", "memory"].filter((name) => map.resources.includes(name)).map(free),
    ]));
}
