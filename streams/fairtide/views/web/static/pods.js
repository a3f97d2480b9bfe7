// Finding a pod or a workload, and its explanation.

import { Problem, recall } from "./api.js";
import { h } from "./dom.js";
import { counted, duration, listed, number, sentence, time } from "./format.js";
import * as parts from "./parts.js";
import { here, to } from "./route.js";

const LISTED = 50;
const STATES = ["any", "waiting", "running", "preempted", "ended"];

export async function podsView(route) {
  const state = STATES.includes(route.state) ? route.state : route.text ? "any" : "waiting";
  const found = await recall("pods", {
    text: route.text, state: state !== "any" && state, limit: LISTED, at: route.at });
  const first = found.near === false && found.pods[0];
  const pod = route.pod || (first && (await workloadNamed(route, found.pods) || nameOf(first, found.pods)));
  const explanation = pod ? await recall("explain", { pod, at: route.at }) : null;
  const states = STATES.map((each) => [each, sentence(each)]);
  return [
    h("div.toolbar", h("h1", "Pods"), parts.choice("State", "state", states, state)),
    h("div.split.pods",
      h("div", found instanceof Problem ? parts.mistake(found, "text")
        : matches(found, route.text, state, explanation?.pod?.id)),
      explanation && h("article.card", { "aria-label": "Explanation" },
        explanation instanceof Problem ? parts.mistake(explanation, "pod") : explained(explanation, pod))),
  ];
}

const lastPart = (name) => name.split("/").at(-1);

/** The text that was searched for, if it is the name of a workload or gang, or of several. */
async function workloadNamed({ text = "", at }, pods) {
  const name = text.trim();
  const isLikely = (each) => each && lastPart(each) === lastPart(name);
  if (!pods.some((pod) => isLikely(pod.workload) || isLikely(pod.gang))) return "";
  return (await recall("explain", { pod: name, at })).status === 404 ? "" : name;
}

/** What to call a pod in a link: its name, unless another has it too. */
const nameOf = (pod, pods) => (pods.some((other) => other !== pod && other.pod === pod.pod) ? pod.id : pod.pod);
const stateOf = ({ state, placeholder }) => (placeholder && state === "placed" ? "keeping room" : state);
const badge = (pod) => h(`span.tag.${pod.state}`, stateOf(pod));
const partOf = (pod, name) => h("a", { href: here({ pod: `${pod.pod.split("/")[0]}/${name}` }) }, name.replace(/^gang\//, ""));
// A pool without rounds has changed nothing since its last, so its pods have aged all the same.
const ageOf = (pod, stamp) => duration(stamp.time_ms + (stamp.age_ms ?? 0) - pod.since_ms);

function matches({ pods, near, more, stamp }, text, state, chosen) {
  const kind = state === "any" ? "pod" : `${state} pod`;
  const none = text ? `No ${kind} matches “${text}”.` : `There are no ${kind}s.`;
  if (!pods.length) return h("p.soft", none);
  const rows = pods.map((pod) => [
    h("a.name", { href: here({ pod: nameOf(pod, pods) }), "aria-current": pod.id === chosen && "true", title: pod.pod }, pod.pod),
    h("span.name", { title: pod.queue }, pod.queue), badge(pod), ageOf(pod, stamp),
  ]);
  return [
    h("p.soft", near ? `${none} These have names like it.`
      : more ? `${number(pods.length)} of many. Search by name to narrow them.` : counted(pods.length, kind)),
    parts.table("Pods", ["Pod", "Queue", "State", "#For"], rows),
  ];
}

function whole({ sentence: what, notes, pods, placeholders, kept, roles }) {
  const states = Object.keys(pods);
  const toCome = (role) => Object.values(role.placeholders).reduce((sum, count) => sum + count, 0);
  const columns = [
    ["Role", (role) => role.role || "–"],
    ...states.map((state) => [`#${sentence(state)}`, (role) => number(role.pods[state] ?? 0)]),
    Object.keys(placeholders).length > 0 && ["#Yet to come", (role) => number(toCome(role))],
    Object.keys(kept).length > 0 && ["Room kept", (role) => listed(role.kept) || "–"],
  ].filter(Boolean);
  return [
    h("h2.verdict", what),
    notes.map((note) => h("p", note)),
    roles.some((role) => role.role || toCome(role)) && h("div.roles", parts.table(
      "Pods by role", columns.map(([title]) => title), roles.map((role) => columns.map(([, cell]) => cell(role))))),
    h("h3", "The pod that tells most"),
  ];
}

function explained({ stamp, pod, sentence: why, reason, remedy, estimate, outlook, notes, nodes, setback, workload }, name) {
  return [
    h("div.heading", workload ? h("span.tag", workload.kind || "workload") : badge(pod), reason && h("code", reason),
      navigator.clipboard && h("button", { "data-copy": here({ pod: name }) }, "Copy link")),
    workload && whole(workload),
    h(workload ? "p" : "h2.verdict", why),
    remedy && h("p.remedy", remedy),
    estimate && h("p", estimate),
    notes.map((note) => h("p", note)),
    nodes && reason !== "placeholder" && excluded(nodes, stamp),
    h("h3", pod.placeholder ? "The placeholder" : "The pod"),
    parts.facts([
      ["Queue", parts.queueLink(pod.queue)],
      ["Requests", listed(pod.requests)],
      ["Priority", pod.state !== "ended" && String(pod.priority)],
      ["Workload", pod.workload && partOf(pod, pod.workload)],
      ["Role", pod.role],
      ["Gang", pod.gang && partOf(pod, `gang/${pod.gang}`)],
      ["Node", pod.node && parts.nodeLink(pod.node)],
      ["Devices", pod.devices.map((name) => name.replace(/^\d+$/, "#$&")).join(", ")],
      [`${sentence(stateOf(pod))} since`, `${time(pod.since_ms)} (${ageOf(pod, stamp)})`],
      ["Place in line", outlook && `${number(outlook.place)} of ${number(outlook.waiting)}`],
      ["Should start by", outlook?.start_by_ms != null && time(outlook.start_by_ms)],
      ["Times out", pod.times_out_ms > 0 && time(pod.times_out_ms)],
      ["Guest of", pod.guest_of && h("a", { href: to("pods", { text: pod.guest_of }) }, pod.guest_of)],
      ["Waits for", pod.after.length > 0 && parts.spaced(pod.after.map(parts.podLink))],
      ["Gave way to", setback?.claimant && parts.podLink(setback.claimant)],
      ["Id", h("code", pod.id)],
    ]),
  ];
}

function excluded({ round, fitting, excluded: groups }, stamp) {
  const all = groups.reduce((sum, group) => sum + group.nodes, fitting);
  const row = (kind, count, text) => [number(count), parts.meter(parts.bar(kind, count / all)), text];
  const rows = groups.map(({ nodes, sentence: why, detail }) => row(
    "asked", nodes, [sentence(why), detail && [": ", h("code", detail)]]));
  return [
    h("h3", `The ${counted(all, "node")}`, round !== stamp.round && h("span.soft", ` as of round ${number(round)}`)),
    parts.table("Nodes by reason", ["#Nodes", "Share", "Verdict"],
      [...rows, row("held", fitting, "Has room for it")]),
  ];
}

document.addEventListener("click", async ({ target }) => {
  if (!target.dataset?.copy) return;
  await navigator.clipboard.writeText(new URL(target.dataset.copy, location.href).href);
  target.textContent = "Copied";
});
