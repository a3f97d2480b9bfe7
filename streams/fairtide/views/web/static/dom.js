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
  patchChildren(parent, h("div", ...children));
}

function patchChildren(shown, wanted) {
  const [old, fresh] = [[...shown.childNodes], [...wanted.childNodes]];
  fresh.forEach((node, index) => (old[index] ? patch(old[index], node) : shown.append(node)));
  for (const node of old.slice(fresh.length)) node.remove();
}

function patch(shown, wanted) {
  if (shown.isEqualNode(wanted)) return;
  if (shown.nodeName !== wanted.nodeName || !(shown instanceof Element)) {
    shown.replaceWith(wanted);
    return;
  }
  for (const name of shown.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  if (shown.nodeName === "INPUT" && shown !== document.activeElement) shown.value = wanted.value;
  patchChildren(shown, wanted);
}
