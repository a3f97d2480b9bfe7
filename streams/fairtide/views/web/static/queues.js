// The tree of queues, and each against its entitlement over time.

import { ask, Problem, recall } from "./api.js";
import { chart, roundUp, timeTicks } from "./chart.js";
import { h } from "./dom.js";
import { amount, amountOf, clock, day, has, isBytes, moment, number, quantity, sentence } from "./format.js";
import * as parts from "./parts.js";
import { here, slideTo } from "./route.js";

const MAX_ROWS = 300;
const MAX_CHARTS = 12;
const POINTS = 300;
const HISTORY_LIFE_MS = 30_000;
const SPANS = [["1", "1 h"], ["6", "6 h"], ["24", "24 h"]];

let history = {};

export async function queuesView(route, page) {
  const answer = await recall("queues", { queue: route.queue, at: route.at });
  if (answer instanceof Problem) return parts.mistake(answer, "queue");
  const [resource, resources] = parts.resourceChoice(Object.keys(answer.capacity), route.resource);
  const queues = parts.matching(answer.queues, (queue) => queue.name, route.filter);
  const focus = route.queue && answer.queues[0];
  return [
    h("div.toolbar", h("h1", trail(route.queue)), resources, parts.filterBox("Filter queues", route.filter)),
    h("div", queues.length ? tree(queues, resource) : h("p.soft", "No queues to show.")),
    h("div.reasons", focus && focus.waiting.length > 0 && waiters(focus, page.about.waits)),
    queues.length > 0 && overTime(charted(queues, resource), resource, answer.stamp, route, page),
  ];
}

function trail(name = "") {
  const steps = name ? name.split(".") : [];
  const link = (depth, text) => (depth === steps.length ? text
    : [h("a", { href: here({ queue: steps.slice(0, depth).join(".") }) }, text), " / "]);
  return [link(0, "Queues"), steps.map((step, index) => link(index + 1, step))];
}

function standing(queue, resource) {
  const [held, due, asked] = [queue.allocated, queue.entitlement, queue.demand]
    .map((amounts) => amountOf(amounts, resource));
  return { held, due, asked };
}

function tree(queues, resource) {
  const shown = queues.slice(0, MAX_ROWS);
  const widest = 1.15 * Math.max(...shown.map((queue) => {
    const { held, due } = standing(queue, resource);
    return Math.max(held, due);
  })) || 1;
  const optional = [["#Reserved", "reservation"], ["#Limit", "limit"], ["#Used", "usage"]]
    .filter(([, key]) => shown.some((queue) => has(queue[key], resource)));
  const depths = new Map();
  const rows = shown.map((queue) => {
    const { held, due, asked } = standing(queue, resource);
    const depth = (depths.get(queue.parent) ?? -1) + 1;
    depths.set(queue.name, depth);
    const mark = `${(100 * due) / widest}%`;
    return [
      h(`a.name.depth${Math.min(depth, 4)}${queue.leaf ? "" : ".parent"}`,
        { href: here({ queue: queue.name, filter: "" }), title: queue.name },
        depth ? queue.name.slice(queue.parent.length + 1) : queue.name),
      parts.meter(parts.bar("asked", (held + asked) / widest), parts.bar("held", held / widest),
        due > 0 && h("line.due", { x1: mark, x2: mark, y1: "-25%", y2: "125%" })),
      ...[held, due, asked].map((value) => amount(resource, value)),
      ...optional.map(([, key]) => (has(queue[key], resource) ? quantity(queue[key], resource) : "–")),
      number(queue.weight), number(queue.pods.running ?? 0), number(queue.pods.waiting ?? 0),
    ];
  });
  const key = parts.legend([["held", "Allocated"], ["asked", "Pending"], ["due", "Entitled"]]);
  const columns = ["Queue", "Standing", "#Allocated", "#Entitled", "#Pending",
    ...optional.map(([title]) => title), "#Weight", "#Pods running", "#Pods waiting"];
  return h("div.tree", parts.table("Queues", columns, rows), key,
    queues.length > MAX_ROWS && h("p.soft", `The first ${MAX_ROWS} of ${number(queues.length)} queues. Filter to see others.`));
}

function waiters(queue, sentences) {
  const rows = queue.waiting.map(({ reason, count, examples }) => [
    sentence(sentences[reason] ?? reason), number(count), parts.spaced(examples.map(parts.podLink))]);
  return [h("h2", "Why its pods wait"), parts.table("Reasons", ["Reason", "#Pods", "For example"], rows)];
}

/** The queues to chart: of too many, the largest. */
function charted(queues, resource) {
  const size = (queue) => Math.max(...Object.values(standing(queue, resource)));
  const largest = new Set(queues.toSorted((a, b) => size(b) - size(a)).slice(0, MAX_CHARTS));
  return { shown: queues.filter((queue) => largest.has(queue)), all: queues.length };
}

/** The history as last read. Reading it may be slow, so the view is drawn again when it comes. */
function historyOf(names, hours, stamp, page) {
  const key = JSON.stringify([names, hours]);
  if (!history.reading && (history.key !== key || Date.now() - history.readMs > HISTORY_LIFE_MS)) {
    history.reading = true;
    const since_ms = hours && Math.max(0, stamp.time_ms - hours * 3_600_000);
    ask("history", { queue: names, since_ms, points: POINTS }).catch((problem) => problem)
      .then((answer) => {
        history = { key, answer, readMs: Date.now() };
        page.redraw();
      });
  }
  return history.answer;
}

function overTime({ shown, all }, resource, stamp, route, page) {
  const live = !page.about.timeline;
  const hours = SPANS.some(([value]) => value === route.hours) ? route.hours : "6";
  const answer = historyOf(shown.map((queue) => queue.name), live ? Number(hours) : 0, stamp, page);
  const charts = shown.map((queue, index) => {
    const series = answer?.series?.find((each) => each.queue === queue.name);
    return series && queueChart(`queue-${index}`, queue, series.points, resource, stamp, live);
  }).filter(Boolean);
  const pending = history.reading || !answer ? "Reading the history…"
    : sentence(answer.message ?? "no history yet");
  return [
    h("div.toolbar", h("h2", "Over time"),
      all > shown.length && h("span.soft", `The ${shown.length} largest of ${number(all)}. Choose or filter queues to see others.`),
      live && parts.choice("Period", "hours", SPANS, hours)),
    charts.length ? h("div.charts", charts) : h("p.soft", pending),
  ];
}

function queueChart(id, queue, recorded, resource, stamp, live) {
  const now = { ...queue, time_ms: stamp.time_ms };
  const points = live && stamp.time_ms > recorded.at(-1).time_ms ? [...recorded, now] : recorded;
  const xs = points.map((point) => point.time_ms);
  const values = points.map((point) => standing(point, resource));
  // A backlog can be many times the pool, so it runs off the top instead of setting the scale.
  const most = Math.max(...values.flatMap(({ held, due }) => [held, due]));
  const top = roundUp(1.1 * most, isBytes(resource) ? 1024 : 10);
  const worded = ({ held, due, asked }) => [
    `${amount(resource, held)} of ${amount(resource, due)}`, asked > 0 && `, ${amount(resource, asked)} pending`];
  // The latest point holds until now, and needs some width to be seen.
  const end = xs.at(-1) + Math.max(1000, stamp.age_ms ?? 0, (xs.at(-1) - xs[0]) / 200);
  return chart(id, {
    title: h("a", { href: here({ queue: queue.name, filter: "" }) }, queue.name),
    caption: worded(standing(queue, resource)),
    xs, end, top, topLabel: amount(resource, top), ticks: timeTicks(xs[0], end, 5),
    cursor: live ? undefined : stamp.time_ms,
    layers: [
      ["asked", values.map(({ held, asked }) => held + asked)],
      ["held", values.map(({ held }) => held)],
      ["due.line", values.map(({ due }) => due)],
    ],
    describe: (index) => [day(xs[index]), " ", clock(xs[index]).slice(0, 5), " · ", worded(values[index])],
    visit: live ? null : (index) => slideTo(here({ at: moment(xs[index]) })),
  });
}
