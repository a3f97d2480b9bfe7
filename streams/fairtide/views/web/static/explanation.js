// Why a pod or workload is as it is: one sentence and what to do, then the facts and the arithmetic.

import { isLive } from "./about.js";
import { meanwhile } from "./api.js";
import { h } from "./dom.js";
import { ago, counted, duration, listed, nowMs, number, sentence, since, sum, time } from "./format.js";
import { nodeLink, podLink, queueLink, roundLink } from "./links.js";
import * as parts from "./parts.js";
import { badge, causeOf, deviceNames, stateName, stateOf, unitName } from "./pod-parts.js";
import { history, mates } from "./pod-relatives.js";
import { here } from "./route.js";

const MAX_NAMED = 8;

export function explained(explanation, name, route) {
  const { stamp, pod, sentence: why, reason, estimate, setback, workload } = explanation;
  return [
    h("div.heading", workload ? h("span.tag", workload.kind || "workload") : badge(pod), reason && h("code", reason),
      navigator.clipboard && h("button", { "data-copy": here({ pod: name }) }, "Copy link")),
    workload && h("h2.verdict", workload.sentence),
    h(workload ? "p" : "h2.verdict", why),
    remedyOf(explanation, name, route),
    estimate && h("p.estimate", estimate),
    setback && lastSetback(explanation),
    arithmetic(explanation),
    workload && [roles(workload), mates(name, "Its pods", null, stamp, route)],
    h("h3", workload ? ["The pod explained above: ", podLink(pod.id, pod.pod)] : pod.placeholder ? "The placeholder" : "The pod"),
    podFacts(explanation),
    history(pod, stamp, route),
    !workload && pod.gang && mates(unitName(pod, `gang/${pod.gang}`), "Its gang", pod.id, stamp, route),
  ];
}

function remedyOf(explanation, name, { at }) {
  const { pod, stamp } = explanation;
  if (isLive() || pod.state !== "waiting") return whatToDo(explanation);
  const advised = meanwhile("explain", { pod: name, at }, { subject: `${name} ${stamp.round}`, version: stamp.round });
  return parts.late(advised, "Trying out what would start it…", whatToDo);
}

function whatToDo({ remedy, alternatives, advice }) {
  const steps = advice?.ways.flatMap((way) => way.steps) ?? [];
  const links = steps.flatMap((step) => [
    ...(step.nodes ?? []).map((node) => nodeLink(node)),
    ...(step.pods ?? []).map(({ id, pod }) => podLink(id, pod)),
    ...(step.queue ? [queueLink(step.queue)] : []),
  ]);
  const distinct = [...new Map(links.map((link) => [link.href, link])).values()];
  return remedy && h("div.remedy", h("p", remedy), alternatives.map((other) => h("p", other)),
    distinct.length > 0 && parts.aside("See ", parts.spaced(distinct.slice(0, MAX_NAMED))));
}

function lastSetback({ pod, setback, stamp }) {
  const { kind, round, time_ms: timeMs, reason, claimant, claimant_queue: queue, went_with: mate } = setback;
  return h("p.setback", h("strong", `${sentence(kind)} ${ago(timeMs, stamp)}`), " in round ", roundLink(round),
    mate && [", with its gang mate ", podLink(mate)],
    claimant && [", for ", podLink(claimant), queue && [" of ", queueLink(queue)]], ". ", causeOf(reason, pod));
}

function arithmetic({ stamp, notes, nodes, reason, workload }) {
  const all = [...workload?.notes ?? [], ...notes];
  const hasNodes = nodes && reason !== "placeholder";
  return (all.length > 0 || hasNodes) && h("details", h("summary", "Details and figures"),
    all.map((note) => h("p", note)), hasNodes && excluded(nodes, stamp));
}

function excluded({ round, fitting, excluded: groups }, stamp) {
  const rows = [
    ...groups.map((group) => ({ ...group, kind: "asked" })),
    { nodes: fitting, sentence: "has room for it", kind: "held" },
  ];
  const all = sum(rows.map((row) => row.nodes));
  return h("div.verdicts",
    h("h3", `The ${counted(all, "node")}`, round !== stamp.round && h("span.soft", ` as of round ${number(round)}`)),
    parts.table("Nodes by reason", rows, [
      ["#Nodes", (row) => number(row.nodes)],
      ["Share", (row) => parts.meter(parts.bar(row.kind, row.nodes / all))],
      ["Verdict", (row) => [sentence(row.sentence), row.detail && [": ", h("code", row.detail)]]],
    ]));
}

function roles({ pods, placeholders, kept, roles: all }) {
  const toCome = (role) => sum(Object.values(role.placeholders));
  return all.some((role) => role.role || toCome(role)) && parts.table("Pods by role", all, [
    ["Role", (role) => role.role || "–"],
    ...Object.keys(pods).map((state) => [`#${sentence(stateName(state))}`, (role) => number(role.pods[state] ?? 0)]),
    Object.keys(placeholders).length > 0 && ["#Yet to come", (role) => number(toCome(role))],
    Object.keys(kept).length > 0 && ["Room kept", (role) => listed(role.kept) || "–"],
  ]);
}

function podFacts({ pod, outlook, stamp }) {
  const timed = (ms, span) => [time(ms), " ", h("span.soft.whole", `(${span})`)];
  const ahead = (ms) => ms > nowMs(stamp) && timed(ms, `in ${duration(ms - nowMs(stamp))}`);
  const due = (ms) => ms > 0 && (ahead(ms) || time(ms));
  return parts.facts([
    ["Should start by", due(outlook?.start_by_ms)],
    ["Place in line", outlook && `${number(outlook.place)} of ${number(outlook.waiting)}`],
    [`${sentence(stateOf(pod))} since`, timed(pod.since_ms, since(pod.since_ms, stamp))],
    ["Queue", queueLink(pod.queue)],
    ["Requests", listed(pod.requests)],
    ["Priority", pod.state !== "ended" && String(pod.priority)],
    ["Workload", pod.workload && podLink(unitName(pod, pod.workload), pod.workload)],
    ["Role", pod.role],
    ["Gang", pod.gang && podLink(unitName(pod, `gang/${pod.gang}`), pod.gang)],
    ["Node", pod.node && nodeLink(pod.node)],
    ["Devices", deviceNames(pod.devices)],
    ["Held for it", pod.held_nodes > 0 && `${listed(pod.held_on_nodes)} on ${counted(pod.held_nodes, "node")}`],
    ["Held under limits", pod.held_limits.length > 0 && parts.spaced(pod.held_limits.map(queueLink))],
    ["Times out", due(pod.times_out_ms)],
    ["Protected until", pod.state === "running" && ahead(pod.protected_until_ms)],
    ["Guest of", pod.guest_of && podLink(pod.guest_of_unit, pod.guest_of)],
    ["Waits for", pod.after.length > 0 && parts.spaced(pod.after.map((name) => podLink(name)))],
    ["Id", h("code", pod.id)],
  ]);
}

document.addEventListener("click", async ({ target }) => {
  if (!target.dataset?.copy) return;
  await navigator.clipboard.writeText(new URL(target.dataset.copy, location.href).href);
  target.textContent = "Copied";
});
