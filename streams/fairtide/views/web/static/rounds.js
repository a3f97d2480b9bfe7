// The latest rounds: how long they took and what they did.

import { Problem, recall } from "./api.js";
import { chart, roundUp } from "./chart.js";
import { h } from "./dom.js";
import { counted, number, sentence, time } from "./format.js";
import * as parts from "./parts.js";
import { here, slideTo } from "./route.js";

const CHARTED = 200;
const LISTED = 50;

const tookMs = (round) => Object.values(round.timings_us).reduce((sum, us) => sum + us, 0) / 1000;
const milliseconds = (value) => `${number(value)} ms`;
const orDash = (count) => (count ? number(count) : h("span.soft", "–"));

export async function roundsView(route, page) {
  const answer = await recall("rounds", { limit: CHARTED, at: route.at });
  if (answer instanceof Problem) return parts.mistake(answer, "at");
  const { timeline, endings } = page.about;
  const rows = answer.rounds.slice(0, LISTED).map((round) => {
    const { report, timings_us: timings } = round;
    const steps = Object.entries(timings).map(([step, us]) => `${step} ${milliseconds(us / 1000)}`);
    return [
      timeline ? h("a", { href: here({ at: round.number }) }, number(round.number)) : number(round.number),
      h("span.whole", time(round.time_ms)),
      steps.length ? h("span", { title: steps.join(", ") }, milliseconds(tookMs(round))) : "–",
      ...[round.events, report.pods_placed, report.pods_preempted, report.pods_withdrawn].map(orDash),
      round.rejects ? h("strong.bad", number(round.rejects)) : orDash(0),
      orDash(report.pods_waiting),
      [sentence(endings[report.ended] ?? (report.ended || "–")), round.snapshot && [" ", h("span.tag", "snapshot")]],
      h("code", { title: round.hash }, round.hash.slice(0, 8)),
    ];
  });
  const columns = ["Round", "Time", "#Took", "#Events", "#Placed", "#Preempted", "#Withdrawn",
    "#Rejects", "#Waiting", "Why it ended", "Hash"];
  return [
    h("div.toolbar", h("h1", "Rounds"), h("span.soft", `The last ${counted(answer.rounds.length, "round")}`)),
    h("div.charts", charts(answer.rounds.toReversed(), timeline)),
    parts.table("Rounds", columns, rows),
  ];
}

function charts(rounds, timeline) {
  const xs = rounds.map((round) => round.number);
  const stride = Math.ceil(roundUp(rounds.length / 4));
  const ticks = xs.filter((each) => each % stride === 0).map((each) => [each, number(each)]);
  const draw = (title, kind, valueOf, worded, summarise) => {
    const values = rounds.map(valueOf);
    const top = roundUp(Math.max(...values));
    return chart(title, {
      title, caption: summarise(values), xs, end: xs.at(-1) + 1, top, topLabel: worded(top), ticks,
      layers: [[kind, values]],
      describe: (index) => `Round ${number(xs[index])} · ${worded(values[index])}`,
      visit: timeline && ((index) => slideTo(here({ at: xs[index] }))),
    });
  };
  const inAll = (values) => `${number(values.reduce((sum, value) => sum + value, 0))} in all`;
  const spread = (values) => {
    const sorted = values.toSorted((a, b) => a - b);
    return `median ${number(sorted[sorted.length >> 1])}, slowest ${milliseconds(sorted.at(-1))}`;
  };
  return [
    rounds.some(tookMs) && draw("Time taken", "held", tookMs, milliseconds, spread),
    draw("Pods placed", "held", (round) => round.report.pods_placed, number, inAll),
    draw("Pods preempted", "lost", (round) => round.report.pods_preempted, number, inAll),
    draw("Pods waiting", "asked", (round) => round.report.pods_waiting, number,
      (values) => `${number(values.at(-1))} now`),
  ];
}
