// The frame around the views: the address, the round and its age, and keeping up with both.

import { ask, forget, Problem } from "./api.js";
import { byId, h, plain, show } from "./dom.js";
import * as format from "./format.js";
import { nodesView } from "./nodes.js";
import { bar, meter } from "./parts.js";
import { podsView } from "./pods.js";
import { queuesView } from "./queues.js";
import { roundsView } from "./rounds.js";
import { here, route, slideTo, to } from "./route.js";
import { showTimeline } from "./timeline.js";

const VIEWS = new Map(Object.entries({
  queues: queuesView, nodes: nodesView, rounds: roundsView, pods: podsView }));
const POLL_MS = 2000;
const POLL_TIMEOUT_MS = 15_000;
const ABOUT_LIFE_MS = 15_000;
const VIEW_LIFE_MS = 10_000; // ages and counts of nodes change between rounds too
const TRAILING_MS = 15_000;
const TYPING_MS = 150;
const MAX_SUMMARISED = 4;

const page = {
  about: null,
  redraw() {
    drawn = null;
    redraw();
  },
};
let drawn = null; // the address that the view was drawn for
let [aboutReadMs, forgotMs] = [0, 0];
let shown = null; // the stamp on the page, and when it came
let [drawing, drawAgain, poll] = [false, false, null];

/** One drawing at a time, so that a slow server gets no pile of questions. */
async function redraw() {
  drawAgain = true;
  if (drawing) return;
  drawing = true;
  clearTimeout(poll);
  const startedMs = performance.now();
  while (drawAgain) {
    drawAgain = false;
    await draw().catch(showProblem);
  }
  drawing = false;
  byId("main").ariaBusy = "false";
  const pauseMs = Math.min(POLL_TIMEOUT_MS, Math.max(POLL_MS, 3 * (performance.now() - startedMs)));
  poll = setTimeout(() => document.hidden || redraw(), pauseMs);
}

async function draw() {
  if (!page.about || (page.about.timeline && Date.now() - aboutReadMs > ABOUT_LIFE_MS)) {
    page.about = await ask("about");
    aboutReadMs = Date.now();
  }
  const { timeline } = page.about;
  if (timeline && !route().at) history.replaceState(null, "", here({ at: timeline.busiest }));
  showTabs();
  const address = location.hash;
  const asked = route();
  if (asked.at === "latest") delete asked.at;
  const overview = await ask("overview", { at: asked.at }, timeline ? undefined : POLL_TIMEOUT_MS);
  const { stamp } = overview;
  const receivedMs = Date.now();
  const outdated = stamp.round !== shown?.stamp.round || receivedMs - forgotMs > VIEW_LIFE_MS;
  if (outdated) {
    forget();
    forgotMs = receivedMs;
  }
  if (outdated || drawn !== address) {
    drawn = address;
    const view = await (VIEWS.get(asked.view) ?? queuesView)(asked, page);
    if (location.hash !== address) {
      drawn = null;
      return;
    }
    show(byId("view"), view);
  }
  shown = { stamp, receivedMs };
  document.title = plain(`${asked.pod ?? format.sentence(asked.view)} · ${stamp.pool} · Fairtide`);
  showStamp();
  showSummary(overview.report);
  if (timeline) showTimeline(timeline, stamp);
  byId("main").classList.remove("stale");
  show(byId("alert"), stamp.unchecked_ms > TRAILING_MS && h("p",
    `The views haven't heard from the log for ${format.duration(stamp.unchecked_ms)}, so there may be later rounds.`));
}

function showProblem(problem) {
  if (!(problem instanceof Problem)) reportError(problem);
  drawn = null;
  const kept = shown && ` This page still shows round ${format.number(shown.stamp.round)}.`;
  const next = problem.isMistake
    ? [" ", h("a", { href: here({ at: "latest" }) }, "Go to the latest round")] : " Trying again.";
  show(byId("alert"), h("p", format.sentence(problem.message), ".", kept, next));
  byId("main").classList.add("stale");
  if (shown) showStamp(!problem.isMistake);
  else show(byId("view"));
}

function showTabs() {
  const { view } = route();
  show(byId("tabs"), [...VIEWS.keys()].map((name) => h(
    "a", { href: to(name), "aria-current": name === view && "page" }, format.sentence(name))));
  if (document.activeElement !== byId("search")) byId("search").value = route().text ?? "";
}

function showStamp(down = false) {
  const { stamp, receivedMs } = shown;
  const live = stamp.age_ms !== null;
  show(byId("zone"), format.isElapsed(stamp.time_ms) ? "Times count from the trace's zero" : "Times are UTC");
  const state = down || stamp.unchecked_ms > TRAILING_MS ? "down" : live ? "live" : "log";
  show(byId("stamp"), h(`i.dot.${state}`), h("strong", stamp.pool), ` · round ${format.number(stamp.round)} · `,
    h("span", { title: format.time(stamp.time_ms) },
      live ? `${format.duration(stamp.age_ms + Date.now() - receivedMs)} ago` : format.time(stamp.time_ms)));
}

function showSummary({ capacity, allocated, nodes, pods_waiting: waiting }) {
  const tile = (name, figure, ...rest) => h("div.tile", h("span.soft", name), h("strong", figure), rest);
  // Flavors are parts of a plain figure, and there is room for only some of them.
  const plain = Object.keys(capacity).filter((name) => !name.includes("@"));
  const resources = format.inOrder(plain).slice(0, MAX_SUMMARISED).map((name) => {
    const [held, whole] = [format.amountOf(allocated, name), format.amountOf(capacity, name)];
    return tile(`${format.resourceName(name)} allocated`, format.percent(held, whole),
      h("span.soft.of", `${format.amount(name, held)} of ${format.amount(name, whole)}`),
      meter(bar("held", held / whole)));
  });
  show(byId("summary"), resources,
    tile("Nodes", h("a", { href: to("nodes") }, format.number(nodes))),
    tile("Pods waiting", h("a", { href: to("pods") }, format.number(waiting))));
}

function search() {
  const text = byId("search").value.trim();
  if (route().view === "pods") slideTo(here({ text, pod: "" }));
  else location.hash = to("pods", { text });
}

let typing;
document.addEventListener("input", ({ target }) => {
  const { parameter } = target.dataset;
  if (target.id !== "search" && !parameter) return;
  clearTimeout(typing);
  typing = setTimeout(parameter ? () => slideTo(here({ [parameter]: target.value })) : search, TYPING_MS);
});
byId("find").addEventListener("submit", (event) => {
  event.preventDefault();
  clearTimeout(typing);
  search();
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input:not([type=range])")) return;
  event.preventDefault();
  byId("search").select();
  byId("search").focus();
});
document.addEventListener("visibilitychange", () => document.hidden || redraw());
addEventListener("hashchange", () => {
  byId("main").ariaBusy = "true";
  redraw();
});
showTabs();
redraw();
