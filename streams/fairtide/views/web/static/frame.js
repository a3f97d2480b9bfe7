// What surrounds every view: the tabs, the round and its age, and the pool in a few figures.

import { byId, h, plain, show } from "./dom.js";
import * as format from "./format.js";
import { bar, meter, tile } from "./parts.js";
import { route, to } from "./route.js";

const MAX_SUMMARISED = 4;
const IN_SIGHT = 0.7; // of the window, from its top
const receivedMs = new WeakMap(); // by stamp
let revealed = null;

export function showTabs(names) {
  const { view } = route();
  document.body.dataset.view = view;
  show(byId("tabs"), names.map((name) => h(
    "a", { href: to(name), "aria-current": name === view && "page" }, format.sentence(name))));
}

export function showStamp(stamp, isDown) {
  if (!receivedMs.has(stamp)) receivedMs.set(stamp, Date.now());
  const live = stamp.age_ms !== null;
  const when = live ? `${format.duration(stamp.age_ms + Date.now() - receivedMs.get(stamp))} ago`
    : format.time(stamp.time_ms);
  show(byId("zone"), format.isElapsed(stamp.time_ms) ? "Times count from the trace's zero" : "Times are UTC");
  show(byId("stamp"), h(`i.dot.${isDown ? "down" : live ? "live" : "log"}`), h("strong", stamp.pool),
    ` · round ${format.number(stamp.round)} · `, h("span.whole", { title: format.time(stamp.time_ms) }, when));
}

export function showSummary({ capacity, allocated, nodes, pods_waiting: waiting }) {
  // Flavors are parts of a plain figure, and there is room for only some of them.
  const names = format.inOrder(Object.keys(capacity).filter((name) => !name.includes("@")));
  const resources = names.slice(0, MAX_SUMMARISED).map((name) => {
    const [held, whole] = [format.amountOf(allocated, name), format.amountOf(capacity, name)];
    return tile(`${format.resourceName(name)} allocated`, format.percent(held, whole),
      h("span.soft.of", `${format.amount(name, held)} of ${format.amount(name, whole)}`),
      meter(bar("held", held / whole)));
  });
  show(byId("summary"), h("div.tiles", resources,
    tile("Nodes", h("a", { href: to("nodes") }, format.number(nodes))),
    tile("Pods waiting", h("a", { href: to("pods") }, format.number(waiting)))));
}

/** The element about the pod, node, round or queue that the reader chose, if any. */
const subject = () => [...document.querySelectorAll("#view [data-subject]")].at(-1);

export function showTitle(stamp) {
  document.title = plain(`${subject()?.dataset.subject ?? format.sentence(route().view)} · ${stamp.pool} · Fairtide`);
}

/** Scrolls to a new view or subject, unless it is in sight or the keyboard is moving through others. */
export function revealSubject() {
  const [element, { view }] = [subject(), route()];
  const last = revealed;
  revealed = { view, name: element?.dataset.subject };
  if (last && last.view !== view) scrollTo(0, 0);
  if (!element || (last?.view === view && last.name === revealed.name)) return;
  element.scrollTop = 0;
  if (document.activeElement.matches("input, #timeline *, [role=listbox]:focus-visible")) return;
  const { top } = element.getBoundingClientRect();
  if (top < 0 || top > IN_SIGHT * innerHeight) element.scrollIntoView();
}
