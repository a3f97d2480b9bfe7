// Asking the server.

const TIMEOUT_MS = 120_000; // a long log takes a while to read for the first time
const MAX_REMEMBERED = 16;
const remembered = new Map();

export class Problem extends Error {
  constructor(message, status = 0, near = []) {
    super(message);
    Object.assign(this, { status, near });
  }

  /** Whether the question was at fault, rather than the server or its store. */
  get isMistake() {
    return this.status >= 400 && this.status < 500;
  }
}

function urlOf(name, parameters) {
  const pairs = Object.entries(parameters).flatMap(
    ([key, values]) => [values].flat().filter(Boolean).map((value) => [key, value]));
  return `api/${name}?${new URLSearchParams(pairs)}`;
}

export async function ask(name, parameters = {}, timeoutMs = TIMEOUT_MS) {
  let response, body;
  try {
    response = await fetch(urlOf(name, parameters), { signal: AbortSignal.timeout(timeoutMs) });
    body = await response.json();
  } catch {
    throw new Problem(response ? `the server answered with status ${response.status}`
      : "the Fairtide server can't be reached");
  }
  if (!response.ok) throw new Problem(body.error, response.status, body.near);
  return body;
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
