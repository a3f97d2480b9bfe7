// Moving through a log folder's time.

import { axis, plot, timeTicks } from "./chart.js";
import { byId, h, show } from "./dom.js";
import { moment, number, time } from "./format.js";
import { here, route, slideTo } from "./route.js";

const SLIDER_STEPS = 500;
const SETTLE_MS = 200;

const slider = byId("slider");
let [firstMs, lastMs] = [0, 0];
let settling = null;

const sliderMs = () => Math.round(firstMs + ((lastMs - firstMs) * slider.value) / SLIDER_STEPS);
const sliderMoment = () => moment(sliderMs());

export function showTimeline({ marks, busiest }, stamp) {
  const [first, last] = [marks[0], marks.at(-1)];
  [firstMs, lastMs] = [first.time_ms, last.time_ms];
  byId("timeline").hidden = false;
  const waiting = marks.map((mark) => mark.waiting);
  const top = Math.max(...waiting);
  show(byId("backlog"),
    h("span.top", `Pods waiting, up to ${number(top)}`),
    plot({ xs: marks.map((mark) => mark.time_ms), end: lastMs, top: top || 1, layers: [["asked", waiting]] }),
    axis(timeTicks(firstMs, lastMs, innerWidth / 130), firstMs, lastMs));
  slider.max = SLIDER_STEPS;
  if (!settling && route().at !== sliderMoment()) {
    slider.value = (SLIDER_STEPS * (stamp.time_ms - firstMs)) / (lastMs - firstMs || 1);
  }
  slider.ariaValueText = time(stamp.time_ms);
  const step = (text, label, at) => h("a", { href: here({ at }), "aria-label": label, title: label }, text);
  show(byId("steps"), h("div.choice",
    step("‹", "Previous round", Math.max(first.round, stamp.round - 1)),
    step("›", "Next round", Math.min(last.round, stamp.round + 1)),
    step("Busiest", "Busiest round", busiest),
    step("Latest", "Latest round", "latest")));
}

slider.addEventListener("input", () => {
  byId("moment").value = time(sliderMs());
  clearTimeout(settling);
  settling = setTimeout(() => {
    settling = null;
    byId("moment").value = "";
    slideTo(here({ at: sliderMoment() }));
  }, SETTLE_MS);
});

byId("jump").addEventListener("submit", (event) => {
  event.preventDefault();
  const field = byId("moment");
  if (field.value.trim()) location.hash = here({ at: field.value.trim() });
  field.value = "";
});
