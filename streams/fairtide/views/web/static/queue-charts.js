// Each queue against its entitlement, over time.

import { isLive } from "./about.js";
import { every, meanwhile } from "./api.js";
import { chart, roundUp, timeTicks } from "./chart.js";
import { h } from "./dom.js";
import { amount, amountOf, clock, day, isBytes, number } from "./format.js";
import * as parts from "./parts.js";
import { go, here } from "./route.js";

const MAX_CHARTS = 12;
const POINTS = 300;
const HISTORY_LIFE_MS = 30_000;
const HOUR_MS = 3_600_000;
const SPANS = [["1", "1 h"], ["6", "6 h"], ["24", "24 h"]];

/** What a queue, or a point of its history, holds, is entitled to and has pending. */
export function standing(queue, resource) {
  const [held, due, asked] = [queue.allocated, queue.entitlement, queue.demand]
    .map((amounts) => amountOf(amounts, resource));
  return { held, due, asked };
}

export function queueCharts(queues, resource, stamp, route) {
  const size = (queue) => Math.max(...Object.values(standing(queue, resource)));
  const largest = new Set(queues.toSorted((a, b) => size(b) - size(a)).slice(0, MAX_CHARTS));
  const shown = queues.filter((queue) => largest.has(queue));
  const hours = SPANS.some(([value]) => value === route.hours) ? route.hours : "6";
  const version = every(HISTORY_LIFE_MS);
  const sinceMs = isLive() && Math.max(0, Math.floor(stamp.time_ms / HISTORY_LIFE_MS) * HISTORY_LIFE_MS - hours * HOUR_MS);
  const history = meanwhile("history", { queue: shown.map((queue) => queue.name), since_ms: sinceMs, points: POINTS },
    { subject: hours, version });
  return h("section.history",
    h("div.toolbar", h("h2", "Over time"),
      queues.length > shown.length
        && h("span.soft", `The ${shown.length} largest of ${number(queues.length)}. Choose or filter queues to see others.`),
      isLive() && parts.choice("Period", "hours", SPANS, hours)),
    parts.late(history, "Reading the history…", ({ series }) => h("div.charts", shown.map((queue) => {
      const points = series.find((each) => each.queue === queue.name)?.points;
      return points && queueChart(queue, points, resource, stamp);
    }))));
}

function queueChart(queue, recorded, resource, stamp) {
  const now = { ...queue, time_ms: stamp.time_ms };
  const points = isLive() && stamp.time_ms > recorded.at(-1).time_ms ? [...recorded, now] : recorded;
  const xs = points.map((point) => point.time_ms);
  const values = points.map((point) => standing(point, resource));
  // A backlog, or the share of an idle pool, can dwarf what is held. Both run off the top.
  const most = Math.max(...values.map(({ held, due, asked }) => Math.max(held, Math.min(due, held + asked))));
  const top = roundUp(1.1 * most, isBytes(resource) ? 1024 : 10);
  const worded = ({ held, due, asked }) => [
    `${amount(resource, held)} of ${amount(resource, due)}`, asked > 0 && `, ${amount(resource, asked)} pending`];
  // The latest point holds until now, and needs some width to be seen.
  const end = xs.at(-1) + Math.max(1000, stamp.age_ms ?? 0, (xs.at(-1) - xs[0]) / 200);
  return chart(`queue ${queue.name}`, {
    title: h("a", { href: here({ queue: queue.name, filter: "" }) }, queue.name),
    caption: worded(standing(queue, resource)),
    xs, end, top, topLabel: amount(resource, top), ticks: timeTicks(xs[0], end, 5),
    cursor: isLive() ? undefined : stamp.time_ms,
    layers: [
      ["asked", values.map(({ held, asked }) => held + asked)],
      ["held", values.map(({ held }) => held)],
      ["due.line", values.map(({ due }) => due)],
    ],
    describe: (index) => [day(xs[index]), " ", clock(xs[index]), " · ", worded(values[index])],
    visit: isLive() ? null : (index) => go(here({ at: points[index].round })),
  });
}
