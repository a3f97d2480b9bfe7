// How a pod's state, names, devices and preemption are put, wherever it appears.

import { about } from "./about.js";
import { h } from "./dom.js";
import { sentence, stopped } from "./format.js";

const STATE_NAMES = { claiming: "awaiting victims" };

export const stateName = (state) => STATE_NAMES[state] ?? state;
export const stateOf = ({ state, placeholder }) => (placeholder && state === "placed" ? "keeping room" : stateName(state));
export const badge = (pod) => h(`span.tag.whole.${pod.state}`, stateOf(pod));

export const deviceNames = (names) => names.map((name) => name.replace(/^\d+$/, "#$&")).join(", ");
export const causeOf = (reason, pod) => stopped(sentence((pod.gang ? about.gang_causes : about.causes)[reason] ?? reason));

/** What to call a pod in a link: its name, unless another has it too. */
export const nameOf = (pod, pods) => (pods.some((other) => other !== pod && other.pod === pod.pod) ? pod.id : pod.pod);

/** The full name of a pod's workload, such as `Job/train`, or of its gang, such as `gang/train`. */
export const unitName = (pod, name) => [pod.id.split("/")[0], pod.pod.split("/")[0], name].filter(Boolean).join("/");
