// Drawing the view that the address names, and keeping up with the address and the pool.

import { about, isLive, refreshAbout } from "./about.js";
import { ask, forget, Problem } from "./api.js";
import { showProblem, showTrouble } from "./banner.js";
import { byId, show } from "./dom.js";
import { revealSubject, showStamp, showSummary, showTabs, showTitle } from "./frame.js";
import "./inputs.js";
import { nodesView } from "./nodes.js";
import { podsView } from "./pods.js";
import { queuesView } from "./queues.js";
import { roundsView } from "./rounds.js";
import { here, route } from "./route.js";
import { showTimeline } from "./timeline.js";
import { usageView } from "./usage.js";

const VIEWS = new Map(Object.entries({
  queues: queuesView, pods: podsView, nodes: nodesView, rounds: roundsView, usage: usageView }));
const POLL_MS = 2000;
const POLL_TIMEOUT_MS = 15_000;
const VIEW_LIFE_MS = 10_000; // ages and counts of nodes change between rounds too

let drawn = null; // the address that the view was drawn for
let shown = null; // the stamp of that view
let forgotMs = 0;
let [drawing, drawAgain, poll] = [false, false, null];
let isLoggedOut = false;
let abandon = () => {};

/** One drawing at a time, so that a slow server gets no pile of questions. */
async function redraw() {
  drawAgain = true;
  if (drawing) return;
  drawing = true;
  clearTimeout(poll);
  const startedMs = performance.now();
  while (drawAgain) {
    drawAgain = false;
    await new Promise((resolve) => {
      abandon = resolve;
      draw().catch(fail).then(resolve);
    });
  }
  drawing = false;
  byId("main").ariaBusy = "false";
  const pauseMs = Math.min(POLL_TIMEOUT_MS, Math.max(POLL_MS, 3 * (performance.now() - startedMs)));
  if (!isLoggedOut) poll = setTimeout(() => document.hidden || redraw(), pauseMs);
}

async function draw() {
  await refreshAbout();
  if (!isLive() && !route().at) history.replaceState(null, "", here({ at: about.timeline.busiest }));
  const [address, asked] = [location.hash, route()];
  if (asked.at === "latest" || asked.view === "usage") delete asked.at;
  const { stamp, report, trouble } = await ask("overview", { at: asked.at }, isLive() ? POLL_TIMEOUT_MS : undefined);
  if (location.hash !== address) return;
  isLoggedOut = false;
  showTrouble(trouble);
  showStamp(stamp, Boolean(trouble));
  showSummary(report);
  if (!isLive()) showTimeline(stamp);
  if (stamp.round !== shown?.round || Date.now() - forgotMs > VIEW_LIFE_MS) {
    forget();
    [drawn, forgotMs] = [null, Date.now()];
  }
  if (drawn !== address) await drawView(address, asked, stamp);
}

async function drawView(address, asked, stamp) {
  drawn = address;
  const view = await (VIEWS.get(asked.view) ?? queuesView)(asked, stamp);
  if (location.hash !== address) {
    drawn = null;
    return;
  }
  shown = stamp;
  show(byId("view"), view);
  byId("main").classList.remove("stale");
  showTitle(stamp);
  revealSubject();
}

function fail(problem) {
  if (!(problem instanceof Problem)) reportError(problem);
  drawn = null;
  isLoggedOut = problem.cause === "login";
  showProblem(problem, shown);
  byId("main").classList.add("stale");
  if (shown) showStamp(shown, !problem.isMistake);
  else show(byId("view"));
}

document.addEventListener("visibilitychange", () => document.hidden || redraw());
addEventListener("lateanswer", () => {
  drawn = null;
  redraw();
});
addEventListener("hashchange", () => {
  byId("main").ariaBusy = "true";
  if (route().view !== document.body.dataset.view) abandon(); // one slow view mustn't hold up the others
  showTabs([...VIEWS.keys()]);
  redraw();
});
showTabs([...VIEWS.keys()]);
redraw();
