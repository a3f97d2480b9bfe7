// Moving through a log folder's time. Only a round that exists reaches the address.

import { about } from "./about.js";
import { ask, Problem } from "./api.js";
import { axis, plot, timeTicks } from "./chart.js";
import { byId, h, show } from "./dom.js";
import { moment, number, sentence, stopped, time } from "./format.js";
import { go, here, route } from "./route.js";

const SETTLE_MS = 200;
const REPEAT_MS = 120; // browsers refuse more than 20 changes of address a second
const LEAPS = 50; // to cross the log

const [slider, box] = [byId("slider"), byId("moment")];
let [first, last] = [null, null]; // marks
let shown = null; // a stamp
let moves = Promise.resolve();
let [settling, isDragging, hasDragged, keyMs] = [null, false, false, 0];

export function showTimeline(stamp) {
  const { marks } = about.timeline;
  shown = stamp;
  [first, last] = [marks[0], stamp.round > marks.at(-1).round ? stamp : marks.at(-1)];
  byId("timeline").hidden = false;
  const waiting = marks.map((mark) => mark.waiting);
  const top = Math.max(...waiting);
  show(byId("backlog"),
    h("span.top", `Pods waiting, up to ${number(top)}`),
    plot({ xs: marks.map((mark) => mark.time_ms), end: last.time_ms, top: top || 1, layers: [["asked", waiting]] }),
    axis(timeTicks(first.time_ms, last.time_ms, slider.clientWidth / 70), first.time_ms, last.time_ms));
  if (!isDragging && !settling) {
    slider.value = (slider.max * (stamp.time_ms - first.time_ms)) / (last.time_ms - first.time_ms || 1);
  }
  slider.ariaValueText = `Round ${stamp.round}, ${time(stamp.time_ms)}`;
  byId("latest").ariaPressed = route().at === "latest";
}

addEventListener("resize", () => shown && showTimeline(shown)); // as many labels as fit

/** Each move starts where the one before it ended, whether or not that has been drawn. */
function move(findMoment, settings) {
  moves = moves.then(findMoment).then((at) => {
    refuse(null);
    go(here({ at, before: "", round: "", offset: "" }), settings);
  }).catch((problem) => (problem instanceof Problem ? refuse(problem) : reportError(problem)));
}

function refuse(problem) {
  show(byId("refusal"), problem && stopped(sentence(problem.message)));
  box.ariaInvalid = Boolean(problem?.isMistake);
}

async function currentRound() {
  const { at } = route();
  if (/^\d+$/.test(at)) return Number(at);
  return (await ask("overview", { at: at !== "latest" && at })).stamp.round;
}

const roundAt = async (at) => (await ask("moment", { at, shown: await currentRound() })).stamp.round;

const step = (rounds, settings) => move(
  async () => Math.max(first.round, Math.min(last.round, await currentRound() + rounds)), settings);

const sliderMs = () => Math.round(first.time_ms + ((last.time_ms - first.time_ms) * slider.value) / slider.max);

/** A drag makes one entry in the browser's history, however often it rests. */
function settle() {
  clearTimeout(settling);
  settling = null;
  const at = moment(sliderMs());
  move(() => roundAt(at), { replace: hasDragged });
  hasDragged = isDragging;
}

slider.addEventListener("input", () => {
  isDragging = true;
  box.value = time(sliderMs());
  clearTimeout(settling);
  settling = setTimeout(settle, SETTLE_MS);
});
slider.addEventListener("change", () => {
  isDragging = false;
  box.value = "";
  settle();
});

byId("previous").addEventListener("click", () => step(-1));
byId("next").addEventListener("click", () => step(1));
byId("busiest").addEventListener("click", () => move(() => about.timeline.busiest));
byId("latest").addEventListener("click", () => move(() => "latest"));

box.addEventListener("input", () => refuse(null));
byId("jump").addEventListener("submit", (event) => {
  event.preventDefault();
  const text = box.value;
  if (!text.trim()) return;
  move(async () => {
    const round = await roundAt(text.trim());
    if (box.value === text) box.value = "";
    return round;
  });
});

/** How many rounds a key moves. Keys that scroll the page move only the focused slider. */
function roundsFor({ key, shiftKey, target }) {
  const leap = Math.ceil((last.round - first.round) / LEAPS);
  const stride = shiftKey ? leap : 1;
  const anywhere = { ArrowLeft: -stride, ArrowRight: stride };
  const onSlider = { ArrowDown: -stride, ArrowUp: stride, PageDown: -leap, PageUp: leap, Home: -Infinity, End: Infinity };
  if (target === slider) return anywhere[key] ?? onSlider[key];
  return target.matches("select, [role=listbox], input") && !(target === box && !box.value) ? 0 : anywhere[key];
}

document.addEventListener("keydown", (event) => {
  if (!slider.checkVisibility() || event.altKey || event.ctrlKey || event.metaKey) return;
  const rounds = roundsFor(event);
  if (!rounds) return;
  event.preventDefault();
  if (event.repeat && event.timeStamp - keyMs < REPEAT_MS) return;
  keyMs = event.timeStamp;
  step(rounds, { replace: event.repeat });
});
