// The rounds: how long they took and what they did, a page at a time.

import { about, isLive } from "./about.js";
import { Problem, recall } from "./api.js";
import { chart, roundUp } from "./chart.js";
import { h } from "./dom.js";
import { number, sum, time } from "./format.js";
import { roundAddress, roundLink } from "./links.js";
import * as parts from "./parts.js";
import { milliseconds, roundCard, tookMs } from "./round-card.js";
import { go, here } from "./route.js";

const CHARTED = 200;
const LISTED = 50;
const ORDERS = [["latest", "In order"], ["preempted", "Most preempted"]];

export async function roundsView(route, stamp) {
  const order = route.order === "preempted" ? route.order : "latest";
  const [answer, rounds, pages] = await (order === "latest" ? inOrder(route, stamp) : mostPreempted());
  if (answer instanceof Problem) return parts.mistake(answer, "before");
  const chosen = Number(route.round) || (!isLive() && order === "latest" && stamp.round);
  const charted = order === "latest" && answer.rounds.length > 0;
  return [
    h("div.toolbar", h("h1", "Rounds"), parts.choice("Order", "order", ORDERS, order, { before: "" }),
      h("span.soft", `Known from round ${number(answer.first_round)}, at ${time(answer.first_time_ms)}`)),
    charted && h("div.charts", charts(answer.rounds.toReversed(), chosen)),
    h("div.split.rounds",
      h("div", pages, rounds.length ? list(rounds, chosen)
        : h("p.soft", order === "latest" ? "No rounds this early are known." : "No round preempted a pod.")),
      h("aside.card", { "aria-label": "Round", "data-subject": route.round && `Round ${number(chosen)}`, tabindex: -1 },
        chosen ? await roundCard(chosen, route) : h("p.soft", "Choose a round to see what it placed and preempted."))),
  ];
}

async function mostPreempted() {
  const answer = await recall("rounds", { order: "preempted", limit: LISTED });
  return [answer, answer.rounds];
}

/** Pages count back from the last round, so choosing a round on one doesn't shift it. */
async function inOrder(route, stamp) {
  const last = Math.max(stamp.round, about.timeline?.marks.at(-1).round ?? 0);
  const wanted = Math.min(last, Number(route.before) - 1 || stamp.round);
  const pageEnd = (size) => (isLive() ? wanted : last - size * Math.floor((last - wanted) / size));
  const answer = await recall("rounds", { limit: CHARTED, before: pageEnd(CHARTED) + 1 });
  if (answer instanceof Problem) return [answer];
  const end = pageEnd(LISTED);
  const link = (text, round, applies) => (applies
    ? h("a", { href: here({ before: isLive() && round >= last ? "" : round + 1 }), "data-key": text }, text)
    : h("span.soft", text));
  const hasOlder = end - LISTED >= answer.first_round;
  const oldest = last - LISTED * Math.floor((last - answer.first_round) / LISTED);
  return [answer, answer.rounds.filter((round) => round.number <= end).slice(0, LISTED),
    h("nav.pager", { "aria-label": "Pages of rounds" },
      link("« Newest", last, end < last), link("‹ Newer", Math.min(last, end + LISTED), end < last),
      link("Older ›", end - LISTED, hasOlder), link("Oldest »", oldest, hasOlder))];
}

const list = (rounds, chosen) => parts.table("Rounds", rounds, [
  ["Round", (round) => roundLink(round.number, round.number === chosen)],
  ["Time", (round) => h("span.whole", time(round.time_ms))],
  rounds.some(tookMs) && ["#Took", (round) => milliseconds(tookMs(round))],
  ["#Events", (round) => parts.orDash(round.events)],
  ["#Placed", (round) => parts.orDash(round.report.pods_placed)],
  ["#Preempted", (round) => parts.orDash(round.report.pods_preempted)],
  rounds.some((round) => round.report.pods_withdrawn) && ["#Withdrawn", (round) => parts.orDash(round.report.pods_withdrawn)],
  rounds.some((round) => round.rejects) && ["#Rejects", (round) => h("strong.bad", parts.orDash(round.rejects))],
  ["#Waiting", (round) => parts.orDash(round.report.pods_waiting)],
]);

function charts(rounds, chosen) {
  const xs = rounds.map((round) => round.number);
  const stride = Math.ceil(roundUp(rounds.length / 3));
  const ticks = xs.filter((each) => each % stride === 0).map((each) => [each + 0.5, number(each)]);
  const draw = (title, kind, valueOf, worded, summarise) => {
    const values = rounds.map(valueOf);
    const top = roundUp(Math.max(...values));
    return chart(title, {
      title, caption: summarise(values), xs, end: xs.at(-1) + 1, top, topLabel: worded(top), ticks,
      cursor: xs.includes(chosen) ? chosen + 0.5 : undefined,
      layers: [[kind, values]],
      describe: (index) => `Round ${number(xs[index])} · ${worded(values[index])}`,
      visit: (index) => go(roundAddress(xs[index])),
    });
  };
  const inAll = (values) => `${number(sum(values))} in all`;
  const spread = (values) => {
    const sorted = values.toSorted((a, b) => a - b);
    return `median ${number(sorted[sorted.length >> 1])}, slowest ${milliseconds(sorted.at(-1))}`;
  };
  return [
    rounds.some(tookMs) && draw("Time taken", "held", tookMs, milliseconds, spread),
    draw("Pods placed", "held", (round) => round.report.pods_placed, number, inAll),
    draw("Pods preempted", "lost", (round) => round.report.pods_preempted, number, inAll),
    draw("Pods waiting", "asked", (round) => round.report.pods_waiting, number,
      (values) => `up to ${number(Math.max(...values))}`),
  ];
}
