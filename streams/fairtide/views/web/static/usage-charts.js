// Usage and lost work by the day, stacked by the largest groups.

import { chart, roundUp } from "./chart.js";
import { h } from "./dom.js";
import { day, DAY, number, sum } from "./format.js";
import { legend } from "./parts.js";
import { dayCount, dayName } from "./period.js";
import { go, here } from "./route.js";

const COLOURS = 8;
const MAX_TICKS = 5;

/** The class for a group, by its rank. */
export const colourOf = (rank) => (rank >= 0 && rank < COLOURS ? `series${rank}` : "others");

export function usageCharts(rows, labels, unit) {
  if (!rows.length) return null;
  const byDay = Map.groupBy(rows, (row) => dayCount(row.day));
  const [first, last] = [Math.min(...byDay.keys()), Math.max(...byDay.keys())];
  const xs = Array.from({ length: last - first + 1 }, (_, index) => first + index);
  const stride = Math.ceil(xs.length / MAX_TICKS);
  const ticks = xs.filter((_, index) => index % stride === stride >> 1).map((x) => [x + 0.5, day(x * DAY)]);
  const groups = [...labels.slice(0, COLOURS), ...labels.length > COLOURS ? [`${labels.length - COLOURS} others`] : []];
  const ranks = new Map(labels.map((label, rank) => [label, Math.min(rank, COLOURS)]));
  const draw = (title, key) => {
    const upTo = (rank) => xs.map((x) => sum((byDay.get(x) ?? [])
      .filter((row) => (ranks.get(row.label) ?? 0) <= rank).map((row) => row[key])));
    const layers = groups.map((_, rank) => [colourOf(rank), upTo(rank)]).reverse();
    const totals = layers[0][1];
    const top = roundUp(Math.max(...totals));
    return chart(key, {
      title, caption: `up to ${number(Math.max(...totals))} a day`,
      xs, end: last + 1, top, topLabel: number(top), ticks, layers, bars: true,
      describe: (index) => `${day(xs[index] * DAY)} · ${number(totals[index])}`,
      visit: (index) => go(here({ period: "", first: dayName(xs[index]), last: dayName(xs[index]) })),
    });
  };
  return h("div.daily", h("div.charts", draw(`${unit} by day`, "used"), draw("Lost to preemption", "lost")),
    legend(groups.map((label, rank) => [colourOf(rank), label])));
}
