// Boxes and menus with a `data-parameter` set that part of the address, and follow it.

import { byId } from "./dom.js";
import { go, here, route, to } from "./route.js";

const TYPING_MS = 150;
const search = byId("search");
let typing = null;

/** A search makes one entry in the browser's history, however many letters it takes. */
function apply(field) {
  clearTimeout(typing);
  typing = null;
  const [now, value] = [route(), field.value.trim()];
  const { parameter } = field.dataset;
  if (field !== search) go(here({ [parameter]: value }), { replace: field.type === "search" && now[parameter] });
  else if (now.view !== "pods") go(to("pods", { text: value }));
  else go(here({ text: value, pod: "", offset: "" }), { replace: now.text && !now.pod });
}

function follow() {
  if (typing) return;
  for (const field of document.querySelectorAll("[type=search][data-parameter]")) {
    const value = route()[field.dataset.parameter] ?? "";
    if (field.value.trim() !== value) field.value = value;
  }
}

document.addEventListener("input", ({ target }) => {
  if (!target.dataset.parameter) return;
  clearTimeout(typing);
  typing = setTimeout(apply, target.type === "search" ? TYPING_MS : 0, target);
});
byId("find").addEventListener("submit", (event) => {
  event.preventDefault();
  if (matchMedia("(pointer: coarse)").matches) search.blur(); // the keyboard would cover the answer
  apply(search);
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input:not([type=range])")) return;
  event.preventDefault();
  search.select();
  search.focus();
});
addEventListener("hashchange", follow);
follow();
