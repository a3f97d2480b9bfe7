// Links to pods, nodes, queues and rounds, at the moment shown. Names wrap, and are never cut.

import { isLive } from "./about.js";
import { h } from "./dom.js";
import { number } from "./format.js";
import { here, route, to } from "./route.js";

/** Within a view, a link keeps the reader's search and filters. */
const within = (view, parameters) => (route().view === view ? here({ ...parameters, offset: "" }) : to(view, parameters));

const link = (href, text, isCurrent) => h("a.name", { href, "data-key": text, "aria-current": isCurrent && "true" }, text);

/** `pod` is whatever can be explained: a pod's name or id, a workload or a gang. */
export const podLink = (pod, text = pod, isCurrent = false) => link(within("pods", { pod }), text, isCurrent);
export const nodeLink = (id, isCurrent = false) => link(within("nodes", { node: id }), nodeName(id), isCurrent);
export const queueLink = (queue) => link(to("queues", { queue }), queue);

/** A node's id, without the cluster where that has no name of its own. */
export const nodeName = (id) => id.replace(/^default\//, "");

/** On a log, the whole page moves to the round. */
export const roundAddress = (round) => within("rounds", isLive() ? { round } : { round, at: round, before: "" });
export const roundLink = (round, isCurrent = false) => link(roundAddress(round), number(round), isCurrent);
