// What is served: the sentence of each named reason and, of a log folder, its timeline.

import { ask } from "./api.js";

const TIMELINE_LIFE_MS = 15_000; // the log may grow

export const about = {};
let readMs = 0;

export const isLive = () => !about.timeline;

export async function refreshAbout() {
  if (readMs && (isLive() || Date.now() - readMs < TIMELINE_LIFE_MS)) return;
  Object.assign(about, await ask("about"));
  readMs = Date.now();
}
