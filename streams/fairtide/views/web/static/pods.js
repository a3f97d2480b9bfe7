// Finding a pod or a workload.

import { isLive } from "./about.js";
import { Problem, recall } from "./api.js";
import { h } from "./dom.js";
import { explained } from "./explanation.js";
import { ago, counted, lastPart, number, sentence, since } from "./format.js";
import { podLink } from "./links.js";
import * as parts from "./parts.js";
import { badge, nameOf, stateName } from "./pod-parts.js";
import { to } from "./route.js";

const LISTED = 50;
const FILTERS = new Map(Object.entries({ // grouped as a queue's pods are counted
  any: {},
  waiting: { state: "waiting" },
  claiming: { state: "claiming" },
  running: { state: ["placed", "running"] },
  stopping: { state: ["preempted", "withdrawn", "terminating"] },
  preempted: { preempted: true },
  ended: { state: "ended" },
}));

let offered = {}; // the pod that is explained until the reader chooses one, and for which list

export async function podsView(route) {
  const state = FILTERS.has(route.state) ? route.state : route.text ? "any" : "waiting";
  const found = await recall("pods", { text: route.text, queue: route.queue, ...FILTERS.get(state), limit: LISTED, at: route.at });
  const isFound = found.near === false && found.pods.length > 0;
  const named = route.pod || (isFound && route.text && await soleMatch(route, found.pods));
  const pod = named || (isFound && firstOf(found.pods, `${state} ${route.queue} ${route.text}`));
  const explanation = pod ? await explain(pod, route.at) : null;
  const subject = named && (explanation.workload?.name ?? explanation.pod?.pod ?? pod);
  return [
    h("div.toolbar", parts.trail("Pods", route.queue),
      parts.choice("State", "state", [...FILTERS.keys()].map((each) => [each, sentence(stateName(each))]), state, { pod: "", offset: "" })),
    h("div.split.pods",
      h("div.list", found instanceof Problem ? parts.mistake(found, route.queue ? "queue" : "text")
        : matches(found, route, state, !explanation?.workload && explanation?.pod?.id)),
      explanation && h("article.card", { "aria-label": "Explanation", "data-subject": subject || null, tabindex: -1 },
        explanation instanceof Problem ? parts.mistake(explanation, "pod") : explained(explanation, pod, route))),
  ];
}

/** On a log the advice takes a search, so the rest is shown first. */
const explain = (pod, at) => recall("explain", { pod, at, advice: !isLive() && "false" });

/** The first pod. A live list changes under the reader, so there it stays the one that was first. */
function firstOf(pods, list) {
  if (!isLive() || offered.list !== list) offered = { list, pod: nameOf(pods[0], pods) };
  return offered.pod;
}

/** The pod, workload or gang that a search can only mean. */
async function soleMatch({ text, at }, pods) {
  const name = text.trim();
  const isNamed = (each) => each && lastPart(each) === lastPart(name);
  if (pods.some((pod) => isNamed(pod.workload) || isNamed(pod.gang))
    && (await explain(name, at)).status !== 404) return name;
  return (pods.length === 1 || isNamed(pods[0].pod)) && nameOf(pods[0], pods);
}

function matches({ pods, near, more, preemptions, stamp }, { text, queue }, state, chosen) {
  const kind = { any: "pod", claiming: "placed pod" }[state] ?? `${state} pod`;
  const where = queue ? ` in ${queue}` : "";
  const none = text ? `No ${kind}${where} matches “${text}”.`
    : state === "claiming" ? `No pod${where} awaits its victims.` : `There are no ${kind}s${where}.`;
  const elsewhere = (view) => h("a", { href: to(view, { filter: text }) }, view);
  if (!pods.length) return h("p.soft", none, text && [" Look among the ", elsewhere("nodes"), " or ", elsewhere("queues"), "."]);
  const preempted = ({ time_ms: timeMs, claimant }) => [
    ago(timeMs, stamp), claimant && parts.aside("for ", podLink(claimant))];
  return [
    h("p.soft", near ? `${none} These have names like it.`
      : more ? `${number(pods.length)} of many. Search by name to narrow them.` : counted(pods.length, kind)),
    parts.table("Pods", pods, [
      ["Pod", (pod) => [podLink(nameOf(pod, pods), pod.pod, pod.id === chosen), parts.aside(pod.queue)]],
      [state === "preempted" ? "Now" : "State", badge],
      state === "preempted" ? ["Preempted", (pod) => preemptions[pod.id] && preempted(preemptions[pod.id])]
        : ["#For", (pod) => since(pod.since_ms, stamp)],
    ]),
  ];
}
