// The tree of queues, each against its entitlement, and why their pods wait.

import { about } from "./about.js";
import { Problem, recall } from "./api.js";
import { h } from "./dom.js";
import { amount, has, number, quantity, sentence } from "./format.js";
import { podLink } from "./links.js";
import * as parts from "./parts.js";
import { queueCharts, standing } from "./queue-charts.js";
import { here, to } from "./route.js";

const MAX_ROWS = 300;
const MAX_DEPTH = 4;

export async function queuesView(route) {
  const answer = await recall("queues", { queue: route.queue, at: route.at });
  if (answer instanceof Problem) return parts.mistake(answer, "queue");
  const [resource, resources] = parts.resourceChoice(Object.keys(answer.capacity), route.resource);
  const queues = parts.matching(answer.queues, (queue) => queue.name, route.filter);
  const chosen = route.queue && answer.queues[0];
  return [
    h("div.toolbar", parts.trail("Queues", route.queue), resources,
      chosen && [h("a", { href: to("pods", { queue: chosen.name, state: "any" }) }, "Its pods"),
        h("a", { href: to("usage", { queue: chosen.name }) }, "Its usage")],
      parts.filterBox("Filter queues", route.filter)),
    queues.length ? tree(queues, resource) : h("p.soft", "No queues to show."),
    chosen && chosen.waiting.length > 0 && waiters(chosen),
    queues.length > 0 && queueCharts(queues, resource, answer.stamp, route),
  ];
}

function tree(queues, resource) {
  const depths = new Map();
  const rows = queues.slice(0, MAX_ROWS).map((queue) => {
    depths.set(queue.name, (depths.get(queue.parent) ?? -1) + 1);
    return { ...queue, ...standing(queue, resource), depth: depths.get(queue.name) };
  });
  const widest = 1.15 * Math.max(...rows.flatMap(({ held, due }) => [held, due])) || 1;
  const figure = (title, key) => [title, (row) => amount(resource, row[key])];
  const ifAnyHas = (title, key) => rows.some((row) => has(row[key], resource))
    && [title, (row) => (has(row[key], resource) ? quantity(row[key], resource) : parts.orDash(0))];
  const pods = (title, state) => [title, ({ name: queue, counts }) => (
    counts[state] ? h("a", { href: to("pods", { queue, state }) }, number(counts[state])) : "0")];
  const ifAnyPods = (title, key) => rows.some((row) => row.counts[key]) && pods(title, key);
  return h("div.tree",
    parts.table("Queues", rows, [
      ["*Queue", name],
      ["*Standing", (row) => standingMeter(row, widest)],
      figure("#Allocated", "held"), figure("#Entitled", "due"), figure("#Pending", "asked"),
      ifAnyHas("#Reserved", "reservation"), ifAnyHas("#Limit", "limit"), ifAnyHas("#Used", "usage"),
      ["#Weight", weight],
      pods("#Pods running", "running"), pods("#Pods waiting", "waiting"),
      ifAnyPods("#Awaiting victims", "claiming"), ifAnyPods("#Stopping", "stopping"),
    ]),
    parts.legend([["held", "Allocated"], ["asked", "Pending"], ["due", "Entitled"]]),
    queues.length > MAX_ROWS && h("p.soft", `The first ${MAX_ROWS} of ${number(queues.length)} queues. Filter to see others.`));
}

const name = (row) => h(`a.name.depth${Math.min(row.depth, MAX_DEPTH)}${row.leaf ? "" : ".parent"}`,
  { href: here({ queue: row.name, filter: "" }), title: row.name },
  row.depth ? row.name.slice(row.parent.length + 1) : row.name);

const weight = ({ weight: own, weight_factor: factor }) => [number(own),
  number(factor) !== "1" && h("span.soft", { title: "Recent use bends its weight by this factor" }, ` × ${number(factor)}`)];

function standingMeter({ held, due, asked }, widest) {
  const mark = `${(100 * due) / widest}%`;
  return parts.meter(parts.bar("asked", (held + asked) / widest), parts.bar("held", held / widest),
    due > 0 && h("line.due", { x1: mark, x2: mark, y1: "-25%", y2: "125%" }));
}

const waiters = (queue) => h("section.reasons", h("h2", "Why its pods wait"), parts.table("Reasons", queue.waiting, [
  ["Reason", ({ reason }) => sentence(about.waits[reason] ?? reason)],
  ["#Pods", ({ count }) => number(count)],
  ["For example", ({ examples }) => parts.spaced(examples.map((pod) => podLink(pod)))],
]));
