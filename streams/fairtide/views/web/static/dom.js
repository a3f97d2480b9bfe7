// Elements are built from nodes and strings, never from markup, so users' text stays text.

const SVG_TAGS = new Set(["svg", "path", "rect", "line", "text"]);
const UNSEEN = /[\p{Cc}\p{Bidi_Control}]/gu;

export const byId = (id) => document.getElementById(id);

/** The text, with characters that would hide or reorder others spelt out. */
export const plain = (text) => String(text).replace(
  UNSEEN, (letter) => `\\u${letter.codePointAt(0).toString(16).padStart(4, "0")}`);

const absent = (value) => value === null || value === undefined || value === false;

/** An element such as `h("p.soft", {title}, "text")`. Absent attributes and children are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) element.setAttribute("class", classes.join(" "));
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      if (!absent(value)) element.setAttribute(name, name === "title" ? plain(value) : value);
    }
  }
  for (const child of children.flat(Infinity)) {
    if (!absent(child) && child !== "") element.append(child instanceof Node ? child : plain(child));
  }
  return element;
}

/** Gives a parent these children, keeping the nodes it has: so focus, selection and scroll last. */
export function show(parent, ...children) {
  const focused = document.activeElement;
  const around = focused.parentElement?.closest("[tabindex]");
  patchChildren(parent, h("div", ...children));
  if (!focused.isConnected) (around?.isConnected ? around : byId("main")).focus({ preventScroll: true });
}

/** A node stands for the same thing as the last with its tag and `data-key`, or else first class. */
const keyOf = (node) => `${node.nodeName} ${node.dataset?.key ?? node.classList?.[0]}`;

function patchChildren(shown, wanted) {
  const spare = Map.groupBy(shown.childNodes, keyOf);
  const nodes = [...wanted.childNodes].map((node) => {
    const old = spare.get(keyOf(node))?.shift();
    if (old && !old.isEqualNode(node)) patch(old, node);
    return old ?? node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  let next = shown.firstChild;
  for (const node of nodes) {
    // Moving an element takes its focus, so the others move around it.
    if (node === next || node.contains(document.activeElement)) next = node.nextSibling;
    else shown.insertBefore(node, next);
  }
}

function patch(shown, wanted) {
  if (!(shown instanceof Element)) {
    shown.data = wanted.data;
    return;
  }
  for (const name of shown.getAttributeNames()) {
    if (!wanted.hasAttribute(name) && name !== "open") shown.removeAttribute(name); // the reader opened it
  }
  for (const { name, value } of wanted.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  const { value } = wanted;
  patchChildren(shown, wanted);
  if (shown.matches("select, input:not(:focus)")) shown.value = value;
}
