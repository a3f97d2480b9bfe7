// What was held over a period, by queue, namespace or flavor, and how much of it was lost to preemption.

import { every, meanwhile, urlOf } from "./api.js";
import { h } from "./dom.js";
import { number, percent, resourceName, sentence, sum, time } from "./format.js";
import * as parts from "./parts.js";
import { periodControls, periodOf } from "./period.js";
import { here } from "./route.js";
import { colourOf, usageCharts } from "./usage-charts.js";

const KEYS = ["queue", "namespace", "flavor"];
const UNNAMED = { queue: "(none)", namespace: "(not recorded)", flavor: "(no flavor)" };
const MAX_ROWS = 500;
const USAGE_LIFE_MS = 30_000;

export function usageView(route, stamp) {
  const first = KEYS.includes(route.by) ? route.by : KEYS[0];
  const others = KEYS.filter((key) => key !== first);
  const by = [first, ...others.filter((key) => key === route.then)];
  const period = periodOf(route, stamp);
  const question = { queue: route.queue, first: period.first, last: period.last };
  const version = every(USAGE_LIFE_MS);
  const usage = meanwhile("usage", { ...question, by }, { version });
  const daily = meanwhile("usage", { ...question, by: ["day", first] }, { slot: "daily usage", version });
  const [resource, resources] = parts.resourceChoice(Object.keys(usage?.total?.hours ?? {}), route.resource);
  return [
    h("div.toolbar", parts.trail("Usage", route.queue), periodControls(period, usage),
      h("a.button", { href: urlOf("usage.csv", { ...question, by }), download: "" }, "Download CSV")),
    h("div.toolbar.lesser",
      parts.choice("Group by", "by", KEYS.map((key) => [key, `By ${key}`]), first),
      parts.menu("Then by", "then", [["", "Not divided further"], ...others.map((key) => [key, `Then by ${key}`])], by[1]),
      branchMenu(usage?.days ?? [], route.queue), resources),
    usage?.near?.length ? parts.mistake(usage, "queue")
      : parts.late(usage, "Adding up the usage…", () => figures(usage, daily, by, resource)),
  ];
}

/** Every queue that has usage, and those above it. */
function branchMenu(days, chosen = "") {
  const leaves = new Set(["", chosen, ...days.map((day) => day.queue)]);
  const lineage = (name) => name.split(".").map((_, depth, steps) => steps.slice(0, depth + 1).join("."));
  const names = new Set([...leaves].flatMap(lineage));
  return parts.menu("Queue", "queue", [...names].sort().map((name) => [name, name || "All queues"]), chosen);
}

function figures(usage, daily, by, resource) {
  const counted = h("p.soft.counted", `Counted up to ${time(usage.stamp.time_ms)}. `,
    "Lost work is that of runs that were preempted, on the day that they stopped.");
  const gaps = usage.gaps.map((gap) => h("p.notice", gap.sentence));
  const read = (row) => ({
    ...row, used: row.hours[resource] ?? 0, lost: row.lost_hours[resource] ?? 0, label: row[by[0]] || UNNAMED[by[0]],
  });
  const rows = usage.rows.map(read).filter(({ used, lost }) => used || lost);
  if (!rows.length) return [gaps, h("p.empty", "Nothing was used in this period."), counted];
  const total = read(usage.total);
  const unit = `${resourceName(resource)} ${usage.units[resource]}`;
  const totals = Map.groupBy(rows, (row) => row.label);
  const size = (label) => sum(totals.get(label).map((row) => row.used));
  const labels = [...totals.keys()].sort((a, b) => size(b) - size(a));
  const sorted = labels.flatMap((label) => totals.get(label).sort((a, b) => b.used - a.used));
  return [
    gaps,
    h("div.tiles", parts.tile(unit, number(total.used)),
      parts.tile("Lost to preemption", number(total.lost), h("span.soft.of", share(total.lost, total.used)))),
    parts.late(daily, "Drawing the days…", (answer) => usageCharts(answer.rows.map(read), labels, unit)),
    breakdown(sorted.slice(0, MAX_ROWS), by, labels, unit, total),
    rows.length > MAX_ROWS && h("p.soft", `The first ${MAX_ROWS} of ${number(rows.length)} rows. The CSV has them all.`),
    counted,
  ];
}

const share = (part, whole) => (part > 0 && part < whole / 200 ? "<1%" : percent(part, whole));

function breakdown(rows, by, labels, unit, total) {
  const most = Math.max(...rows.map((row) => row.used));
  const name = (row, key) => (key === "queue" ? h("a.name", { href: here({ queue: row.queue }) }, row.queue)
    : h("span.name", row[key] || UNNAMED[key]));
  return h("div.breakdown", parts.table("Usage", rows, [
    ...by.map((key) => [`*${sentence(key)}`, (row) => name(row, key)]),
    ["*Against the largest", (row) => parts.meter(parts.bar(colourOf(labels.indexOf(row.label)), row.used / most))],
    [`#${unit}`, (row) => number(row.used)],
    ["#Share", (row) => share(row.used, total.used)],
    ["#Lost to preemption", (row) => parts.orDash(row.lost)],
    ["#Share lost", (row) => (row.lost && row.used ? share(row.lost, row.used) : parts.orDash(0))],
  ]));
}
