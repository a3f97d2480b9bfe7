// A pod's history, and the pods of its gang or workload. Both may take reading the whole log.

import { meanwhile } from "./api.js";
import { h } from "./dom.js";
import { number, time } from "./format.js";
import { nodeLink, podLink, roundLink } from "./links.js";
import * as parts from "./parts.js";
import { badge, causeOf } from "./pod-parts.js";

const LISTED = 20;

export function history(pod, stamp, { at }) {
  const answer = meanwhile("steps", { pod: pod.id, at }, { subject: pod.id, version: stamp.round });
  const what = ({ state, node, reason, claimant }) => [
    badge({ state, placeholder: pod.placeholder }), node && [" on ", nodeLink(node)],
    claimant && [" for ", podLink(claimant)], reason && parts.aside(causeOf(reason, pod))];
  return h("section.steps", h("h3", "History"), parts.late(answer, "Reading its history…", ({ steps, complete }) => [
    parts.table("History", steps.toReversed(), [
      ["When", (step) => [time(step.time_ms), parts.aside("round ", roundLink(step.round))]],
      ["What", what],
    ]),
    !complete && h("p.soft", "Earlier steps aren't known."),
  ]));
}

export function mates(name, title, chosen, stamp, route) {
  const offset = parts.offsetOf(route);
  const answer = meanwhile("members", { name, offset, limit: LISTED, at: route.at }, { subject: name, version: stamp.round });
  return h("section.mates", h("h3", title, answer?.total && h("span.soft", ` ${number(answer.total)}`)),
    parts.late(answer, "Finding its pods…", ({ pods, total }) => [
      parts.table(title, pods, [
        ["Pod", (pod) => [podLink(pod.id, pod.pod, pod.id === chosen), pod.role && parts.aside(pod.role)]],
        ["State", badge],
        pods.some((pod) => pod.node) && ["Node", (pod) => pod.node && nodeLink(pod.node)],
      ]),
      parts.pager(title, offset, LISTED, total),
    ]));
}
