// Saying what is wrong, and with which part.

import { byId, h, show } from "./dom.js";
import { number, sentence, stopped } from "./format.js";
import { here } from "./route.js";

const LEFT_AT = "fairtide-address";

/** What the server, which does answer, knows to be wrong with the scheduler or the views. */
export const showTrouble = (trouble) => show(byId("banner"), trouble && h("p", stopped(sentence(trouble.sentence))));

export function showProblem(problem, stamp) {
  const next = problem.cause === "login" ? h("button", { id: "log-in" }, "Log in again")
    : problem.isMistake ? h("a", { href: here({ at: "latest" }) }, "Go to the latest round") : "Trying again.";
  show(byId("banner"), h("p", stopped(sentence(problem.message)),
    stamp && ` This page still shows round ${number(stamp.round)}.`, " ", next));
}

// Any proxy sends a reload to its login. The way back loses the part after `#`, so that is kept here.
byId("banner").addEventListener("click", ({ target }) => {
  if (target.id !== "log-in") return;
  sessionStorage.setItem(LEFT_AT, location.hash);
  location.reload();
});
if (!location.hash) history.replaceState(null, "", sessionStorage.getItem(LEFT_AT));
sessionStorage.removeItem(LEFT_AT);
