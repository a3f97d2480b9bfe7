// Asking the server.

const TIMEOUT_MS = 120_000; // a long log takes a while to read for the first time
const RETRY_MS = 5000;
const MAX_REMEMBERED = 16;
const remembered = new Map();
const slots = new Map();

export class Problem extends Error {
  constructor(message, { status = 0, near = [], cause = "" } = {}) {
    super(message, { cause });
    Object.assign(this, { status, near });
  }

  /** Whether the question was at fault, rather than the server, its store or a proxy. */
  get isMistake() {
    return this.status >= 400 && this.status < 500;
  }
}

const isGiven = (value) => value || value === 0;

export function urlOf(name, parameters) {
  const pairs = Object.entries(parameters).flatMap(
    ([key, values]) => [values].flat().filter(isGiven).map((value) => [key, value]));
  return `api/${name}?${new URLSearchParams(pairs)}`;
}

export async function ask(name, parameters = {}, timeoutMs = TIMEOUT_MS) {
  const settings = { redirect: "manual", signal: AbortSignal.timeout(timeoutMs) };
  const response = await fetch(urlOf(name, parameters), settings).catch(() => {
    throw new Problem("the Fairtide server can't be reached");
  });
  const { ok, status, type } = response;
  const body = await response.json().catch(() => null);
  if (ok && body) return body;
  // Fairtide neither redirects nor asks for a login, so a proxy in front of it did.
  if (status === 401 || type === "opaqueredirect") throw new Problem("your login has expired", { cause: "login" });
  if (body?.error) throw new Problem(body.error, { ...body, status });
  if (status === 403) throw new Problem("your login no longer gives access", { cause: "login" });
  throw new Problem(`the Fairtide server can't be reached (status ${status})`);
}

/** As `ask`, but only once until `forget`. A mistake is returned, for the view to show. */
export function recall(name, parameters) {
  const url = urlOf(name, parameters);
  const answer = remembered.get(url) ?? ask(name, parameters).catch((problem) => {
    if (problem.isMistake) return problem;
    remembered.delete(url);
    throw problem;
  });
  remembered.delete(url);
  remembered.set(url, answer);
  if (remembered.size > MAX_REMEMBERED) remembered.delete(remembered.keys().next().value);
  return answer;
}

export const forget = () => remembered.clear();

/**
 * For a question that may be slow: the last answer or problem about this `subject`, if any, at once.
 * New parameters or a new `version` ask again, one question a `slot` at a time, and the answer is
 * announced by a `lateanswer` event.
 */
export function meanwhile(name, parameters, { slot = name, subject = urlOf(name, parameters), version }) {
  const key = `${urlOf(name, parameters)} ${version}`;
  const last = slots.get(slot) ?? {};
  if (!last.isAsking && (last.key !== key || Date.now() > last.retryMs)) {
    slots.set(slot, { ...last, isAsking: true });
    ask(name, parameters).catch((problem) => problem).then((answer) => {
      const hasFailed = answer instanceof Problem && !answer.isMistake;
      slots.set(slot, { key, subject, answer, retryMs: hasFailed ? Date.now() + RETRY_MS : Infinity });
      dispatchEvent(new Event("lateanswer"));
    });
  }
  return last.subject === subject ? last.answer : undefined;
}

/** A `version` that changes this often. */
export const every = (ms) => Math.floor(Date.now() / ms);
