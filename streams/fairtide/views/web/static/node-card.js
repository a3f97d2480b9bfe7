// One node: its room, its devices and its pods.

import { h } from "./dom.js";
import { amount, amountOf, counted, inOrder, listed, number, percent, quantity, resourceName } from "./format.js";
import { podLink, queueLink } from "./links.js";
import * as parts from "./parts.js";
import { badge, deviceNames } from "./pod-parts.js";

const FLAVOR_LABEL = "fairtide:flavor";

const taintText = ({ key, value, effect = "NoSchedule" }) => `${key}${value ? `=${value}` : ""}:${effect}`;

/** The labels and taints of a node, or of a type. */
export const tags = ({ labels, taints }) => [
  ...Object.entries(labels).map(([name, value]) => h("span.tag", `${name === FLAVOR_LABEL ? "flavor" : name}=${value}`)),
  ...taints.map((taint) => h("span.tag.warm", taintText(taint))),
];

const lines = (items) => items.length > 0 && items.map((item) => h("div", item));

export function nodeCard(node, { pods, more, others, holder, devices }) {
  const used = (name) => 1 - amountOf(node.available, name) / amountOf(node.allocatable, name);
  return [
    h("h2", node.name),
    h("p", tags(node)),
    !node.schedulable && h("p.notice", "It takes no new pods, so nothing on it counts as free."),
    holder && h("p.notice", "Held for ", holder.split("/")[2] === "gang" && "the gang ", podLink(holder, node.held_for), "."),
    parts.table("Resources", inOrder(Object.keys(node.allocatable)), [
      ["Resource", resourceName],
      ["Allocated", (name) => parts.meter(parts.bar("held", used(name)))],
      ["#Free", (name) => quantity(node.free, name)],
      ["#Total", (name) => amount(name, amountOf(node.allocatable, name))],
    ]),
    devices.length > 0 && [h("h3", "Devices"), deviceTable(devices)],
    h("h3", "Pods"),
    pods.length ? podTable(pods) : h("p.soft", "None of Fairtide's."),
    more && h("p.soft", `The first ${number(pods.length)}.`),
    h("h3", "The node"),
    parts.facts([
      ["Cluster", node.cluster],
      ...node.allocated.map(({ priority, resources }) => [`Priority ${priority}`, listed(resources)]),
      ["Other schedulers", (others.length > 0 || listed(node.held_by_others))
        && [listed(node.held_by_others), parts.aside(others.join(", "))]],
      ["Measured use", lines(node.usage.map(({ queue, resources }) => [queueLink(queue), ` ${listed(resources)}`]))],
      ["Reclaimable", node.reclaimable && listed(node.reclaimable)],
    ]),
  ];
}

const podTable = (pods) => parts.table("Pods on the node", pods, [
  ["Pod", (pod) => [podLink(pod.id, pod.pod), parts.aside(pod.queue), parts.aside(listed(pod.requests))]],
  ["State", badge],
]);

/** Devices that are put to the same use share a row. One that a pod holds without saying which has no name. */
function alike(devices) {
  const groups = Map.groupBy(devices, ({ name, ...use }) => JSON.stringify([Boolean(name), use]));
  return [...groups.values()].map((group) => ({ ...group[0], names: group.map((device) => device.name) }));
}

const deviceTable = (devices) => parts.table("Devices", alike(devices), [
  ["Devices", ({ names, resource }) => (names[0] ? `${resourceName(resource)} ${deviceNames(names)}`
    : counted(names.length, resourceName(resource)))],
  ["Allocated", ({ used }) => parts.meter(parts.bar("held", used))],
  ["To", ({ pods, used, free }) => [
    pods.map(({ id, pod, share }) => h("div", podLink(id, pod), share < 1 && ` ${percent(share, 1)}`)),
    free > 0 && h("div.soft", used ? `${percent(free, 1)} free` : "Free")]],
]);
