// Step charts. A plot is 1000 units wide and 100 high, and stretches; its labels don't.

import { h, show } from "./dom.js";
import { clock, day, DAY } from "./format.js";

const WIDTH = 1000;
const HEIGHT = 100;
const OFF_THE_TOP = 1.05;
const BAR_SHARE = 0.84; // of the way to the next
const [MINUTE, HOUR] = [60_000, 3_600_000];
const STRIDES = [1000, 5000, 15_000, MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 3 * HOUR, 6 * HOUR,
  DAY, 2 * DAY, 4 * DAY, 7 * DAY, 28 * DAY, 91 * DAY, 364 * DAY];
const charts = new Map(); // by id: what the pointer needs to know of each that is shown
let pointer = null; // the chart that it is on, and how far across

/** The least round figure that is no smaller. */
export function roundUp(value, base = 10) {
  if (!(value > 0)) return 1;
  const unit = base ** Math.floor(Math.log(value) / Math.log(base));
  const power = 10 ** Math.floor(Math.log10(value / unit));
  const step = [1, 1.5, 2, 3, 4, 5, 6, 8, 10].find((each) => each * power * unit >= value) ?? 10;
  return step * power * unit;
}

export function timeTicks(first, last, most) {
  const stride = STRIDES.find((each) => (last - first) / each <= most) ?? last - first;
  const ticks = [];
  for (let ms = Math.ceil(first / stride) * stride; ms <= last; ms += stride) {
    ticks.push([ms, ms % DAY ? clock(ms).slice(0, stride < MINUTE ? 8 : 5) : day(ms)]);
  }
  return ticks;
}

const across = ({ xs, end }, value) => (((value - xs[0]) / (end - xs[0] || 1)) * WIDTH).toFixed(1);

/** Each layer is a class and its values, which hold from one of `xs` to the next, or to `end`. */
export function plot(spec) {
  const { xs, end, top, layers, cursor, bars } = spec;
  const x = (index, share = 0) => across(spec, xs[index] + share * ((xs[index + 1] ?? end) - xs[index]));
  const y = (value) => (HEIGHT * (1 - Math.min(value / top, OFF_THE_TOP))).toFixed(1);
  const step = (value, i) => (bars
    ? `H${x(i, (1 - BAR_SHARE) / 2)}V${y(value)}H${x(i, (1 + BAR_SHARE) / 2)}V${HEIGHT}`
    : `V${y(value)}H${x(i, 1)}`);
  const paths = layers.map(([kind, values]) => {
    const steps = values.map(step).join("");
    return h(`path.${kind}`, { d: kind.includes("line") ? `M0 ${y(values[0])}${steps}` : `M0 ${HEIGHT}${steps}V${HEIGHT}Z` });
  });
  const box = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": "true" };
  return h("svg.plot", box, paths,
    cursor !== undefined && h("line.cursor", { x1: across(spec, cursor), x2: across(spec, cursor), y2: HEIGHT }));
}

export function axis(ticks, first, last) {
  const labels = ticks.map(([value, text]) => [(value - first) / (last - first || 1), text])
    .filter(([share]) => share > 0.04 && share < 0.96)
    .map(([share, text]) => h("text", { x: `${100 * share}%`, y: 12 }, text));
  return h("svg.axis", { "aria-hidden": "true" }, labels);
}

/** `describe(index)` words the point under the pointer, and `visit(index)` follows a click. */
export function chart(id, spec) {
  const { title, topLabel, ticks, xs, end, visit } = spec;
  charts.set(id, spec);
  return h("figure.chart", { "data-key": id },
    h("figcaption", h("h3", title), h("p.readout", readout(id))),
    h(`div.frame${visit ? ".visitable" : ""}`, { "data-chart": id },
      h("span.top", topLabel), plot(spec), h("svg.mark", { "aria-hidden": "true" }, mark(id))),
    axis(ticks, xs[0], end));
}

/** The point under the pointer, or -1 if that is elsewhere. */
function pointedIndex(id) {
  const { xs, end } = charts.get(id);
  return pointer?.id === id ? xs.findLastIndex((x) => x <= xs[0] + pointer.share * (end - xs[0])) : -1;
}

function readout(id) {
  const [spec, index] = [charts.get(id), pointedIndex(id)];
  return index < 0 ? spec.caption : spec.describe(index);
}

function mark(id) {
  const [{ xs, end }, index] = [charts.get(id), pointedIndex(id)];
  const percent = (span) => (100 * span) / (end - xs[0]);
  return index >= 0 && h("rect", {
    x: `${percent(xs[index] - xs[0])}%`, height: "100%",
    width: `${Math.max(0.5, percent((xs[index + 1] ?? end) - xs[index]))}%`,
  });
}

function point({ target, type, clientX, pointerType }) {
  const id = target.dataset?.chart;
  // A finger has to lift before its readout can be read.
  if (!id || (type === "pointerout" && pointerType === "touch")) return;
  const { left, width } = target.getBoundingClientRect();
  pointer = type === "pointerout" ? null : { id, share: Math.max(0, (clientX - left) / width) };
  show(target.parentNode.querySelector(".readout"), readout(id));
  show(target.querySelector(".mark"), mark(id));
}

for (const type of ["pointermove", "pointerdown", "pointerout"]) document.addEventListener(type, point);
// A click's own position is cut to whole pixels, and so may lie on the point before.
document.addEventListener("click", ({ target }) => {
  const id = target.dataset?.chart;
  if (id && pointer?.id === id) charts.get(id).visit?.(pointedIndex(id));
});
