// Step charts. A plot is 1000 units wide and 100 high, and stretches; its labels don't.

import { h, show } from "./dom.js";
import { clock, day } from "./format.js";

const WIDTH = 1000;
const HEIGHT = 100;
const [MINUTE, HOUR, DAY] = [60_000, 3_600_000, 86_400_000];
const STRIDES = [1000, 5000, 15_000, MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 3 * HOUR, 6 * HOUR,
  DAY, 2 * DAY, 4 * DAY, 7 * DAY, 28 * DAY, 91 * DAY, 364 * DAY];
const charts = new Map(); // by id: what the pointer needs to know of each that is shown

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

/** Each layer is a class and its values, which hold from one of `xs` to the next, or to `end`. */
export function plot({ xs, end, top, layers, cursor }) {
  const x = (value) => (((value - xs[0]) / (end - xs[0] || 1)) * WIDTH).toFixed(1);
  const y = (value) => (HEIGHT * (1 - Math.min(value / top, 1))).toFixed(1);
  const paths = layers.map(([kind, values]) => {
    const steps = values.map((value, i) => `V${y(value)}H${i + 1 < xs.length ? x(xs[i + 1]) : WIDTH}`);
    const d = kind.includes("line") ? `M0 ${y(values[0])}${steps.join("")}`
      : `M0 ${HEIGHT}${steps.join("")}V${HEIGHT}Z`;
    return h(`path.${kind}`, { d });
  });
  const box = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": "true" };
  return h("svg.plot", box, paths,
    cursor !== undefined && h("line.cursor", { x1: x(cursor), x2: x(cursor), y2: HEIGHT }));
}

export function axis(ticks, first, last) {
  const labels = ticks.map(([value, text]) => [(value - first) / (last - first || 1), text])
    .filter(([share]) => share > 0.03 && share < 0.97)
    .map(([share, text]) => h("text", { x: `${100 * share}%`, y: 12 }, text));
  return h("svg.axis", { "aria-hidden": "true" }, labels);
}

/** `describe(index)` words the point under the pointer, and `visit(index)` follows a click. */
export function chart(id, spec) {
  const { title, caption, topLabel, ticks, xs, end, visit } = spec;
  charts.set(id, spec);
  return h("figure.chart",
    h("figcaption", h("h3", title), h("p.readout", caption)),
    h(`div.frame${visit ? ".visitable" : ""}`, { "data-chart": id },
      h("span.top", topLabel), plot(spec)),
    axis(ticks, xs[0], end));
}

function pointed(event) {
  const frame = event.target.closest?.("[data-chart]");
  if (!frame) return {};
  const spec = charts.get(frame.dataset.chart);
  const { left, width } = frame.getBoundingClientRect();
  const value = spec.xs[0] + ((event.clientX - left) / width) * (spec.end - spec.xs[0]);
  const index = Math.max(0, spec.xs.findLastIndex((each) => each <= value));
  return { spec, index, readout: frame.parentNode.querySelector(".readout") };
}

document.addEventListener("pointermove", (event) => {
  const { spec, index, readout } = pointed(event);
  if (spec) show(readout, spec.describe(index));
});
document.addEventListener("pointerout", (event) => {
  const { spec, readout } = pointed(event);
  if (spec) show(readout, spec.caption);
});
document.addEventListener("click", (event) => {
  const { spec, index } = pointed(event);
  spec?.visit?.(index);
});
