// The days that usage is asked for: dates in UTC or, on a trace's clock, the days' numbers.

import { isLive } from "./about.js";
import { h } from "./dom.js";
import { date, DAY, isElapsed, nowMs } from "./format.js";
import { choice } from "./parts.js";
import { go, here } from "./route.js";

const monthStart = (today, months) => {
  const now = new Date(today * DAY);
  return Date.UTC(now.getUTCFullYear(), now.getUTCMonth() + months) / DAY;
};

/** Each has its label, and its first and last day, counted from 1970, given today's. */
const PERIODS = new Map(Object.entries({
  week: ["7 days", (today) => [today - 6, today]],
  month: ["30 days", (today) => [today - 29, today]],
  "this-month": ["This month", (today) => [monthStart(today, 0), today]],
  "last-month": ["Last month", (today) => [monthStart(today, -1), monthStart(today, 0) - 1]],
  all: ["All", () => []],
}));

/** A day as the server spells it, from its count since 1970; and back. */
export const dayName = (count) => (isElapsed(count * DAY) ? Math.max(0, count) : date(count * DAY));
export const dayCount = (name) => (/^\d+$/.test(name) ? Number(name) : Date.parse(name) / DAY);

export function periodOf(route, stamp) {
  const isTrace = isElapsed(stamp.time_ms);
  if (route.first || route.last) return { first: route.first, last: route.last, isTrace };
  const name = PERIODS.has(route.period) ? route.period : isLive() ? "month" : "all";
  const [first, last] = PERIODS.get(name)[1](Math.floor(nowMs(stamp) / DAY)).map(dayName);
  return { name, first, last, isTrace };
}

/** Where the period is open, the boxes show the days that have usage. */
export function periodControls({ name, first, last, isTrace }, usage) {
  const options = [...PERIODS].filter(([value]) => !isTrace || !value.endsWith("-month"))
    .map(([value, [label]]) => [value, label]);
  const box = (label, key, value) => h("label", h("span.soft", `${label}${isTrace ? " day" : ""} `), h("input", {
    name: key, type: isTrace ? "number" : "date", min: isTrace && 0, value: value ?? usage?.[key] }));
  return [
    choice("Period", "period", options, name, { first: "", last: "" }),
    h("form.days", { id: "days" }, box("From", "first", first), box("to", "last", last)),
  ];
}

document.addEventListener("change", ({ target }) => {
  // While a year is typed, the box passes through years such as 0002 and 0202.
  if (target.form?.id !== "days" || /^0\d{3}-/.test(target.value)) return;
  go(here({ period: "", ...Object.fromEntries(new FormData(target.form)) }));
});
