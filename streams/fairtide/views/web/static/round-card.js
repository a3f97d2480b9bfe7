// One round: its victims, their claimants and its placements.

import { about } from "./about.js";
import { Problem, recall } from "./api.js";
import { h } from "./dom.js";
import { counted, listed, number, sentence, stopped, sum, time } from "./format.js";
import { nodeLink, podLink } from "./links.js";
import * as parts from "./parts.js";
import { causeOf } from "./pod-parts.js";

const LISTED = 100;

export const tookMs = (round) => sum(Object.values(round.timings_us)) / 1000;
export const milliseconds = (value) => `${number(value)} ms`;

const pod = (each) => [podLink(each.id, each.pod), parts.aside(each.queue)];

const LISTS = [
  ["claimants", "Claimants", [["Pod", pod], ["#Victims", (each) => number(each.victims)]]],
  ["victims", "Victims", [
    ["Pod", (each) => [pod(each), parts.aside("on ", nodeLink(each.node))]],
    ["Why", (each) => [sentence(each.kind), each.claimant && [" for ", podLink(each.claimant.id, each.claimant.pod)],
      parts.aside(causeOf(each.reason, each))]],
  ]],
  ["placements", "Placements", [
    ["Pod", pod],
    ["Node", (each) => [nodeLink(each.node), " ", each.guest && h("span.tag", "guest"),
      !each.ready && h("span.tag.warm", "after victims"), parts.aside(listed(each.requests))]],
  ]],
];

export async function roundCard(chosen, route) {
  const offset = parts.offsetOf(route);
  const answer = await recall("round", { number: chosen, offset, limit: LISTED });
  if (answer instanceof Problem) return parts.mistake(answer, "round");
  const { round, kept, totals } = answer;
  const { report } = round;
  const did = [[report.pods_placed, "placed"], [report.pods_preempted, "preempted"], [report.pods_withdrawn, "withdrew"]]
    .filter(([count]) => count).map(([count, verb]) => `${verb} ${counted(count, "pod")}`);
  const steps = Object.entries(round.timings_us).map(([step, us]) => `${step} ${milliseconds(us / 1000)}`);
  return [
    h("h2.verdict", `Round ${number(round.number)} ${new Intl.ListFormat("en").format(did) || "placed no pod"}.`),
    !kept && h("p.notice", "Redis doesn't hold its decisions. Serve an export of the log to see them."),
    LISTS.map(([key, title, columns]) => answer[key].length > 0 && h("section", { "data-key": key },
      h("h3", title, h("span.soft", ` ${number(totals[key])}`)), parts.table(title, answer[key], columns))),
    parts.pager("Pages of decisions", offset, LISTED, Math.max(...Object.values(totals))),
    h("h3", "The round"),
    parts.facts([
      ["Time", time(round.time_ms)],
      ["Why it ended", report.ended && stopped(sentence(about.endings[report.ended] ?? report.ended))],
      ["Read", [counted(round.events, "event"), round.rejects > 0 && `, and rejected ${number(round.rejects)}`]],
      ["Took", steps.join(", ")],
      ["Snapshot", round.snapshot && "Written"],
      ["Hash", h("code", round.hash)],
    ]),
  ];
}
