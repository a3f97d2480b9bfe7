// Quantities, counts and times for reading.

const SCALES = { n: 1e-9, u: 1e-6, m: 1e-3, "": 1 };
[..."KMGTPE"].forEach((letter, index) => {
  SCALES[`${letter}i`] = 1024 ** (index + 1);
  SCALES[letter === "K" ? "k" : letter] = 1000 ** (index + 1);
});
const DECIMALS = [0, 1, 2].map((most) => new Intl.NumberFormat("en", { maximumFractionDigits: most }));
const EVERYDAY = ["cpu", "memory"];

export const has = (amounts, resource) => Object.hasOwn(amounts, resource);

/** A resource's amount among Kubernetes quantities or plain numbers; 0 if it is absent. */
export function amountOf(amounts, resource) {
  const value = has(amounts, resource) ? amounts[resource] : 0;
  if (typeof value === "number") return value;
  const [, digits, suffix] = value.match(/^(.*?)([a-zA-Z]*)$/);
  return Number(digits) * SCALES[suffix];
}

export const isBytes = (resource) => /(memory|storage)(@|$)|^hugepages-/.test(resource);
export const number = (value) => DECIMALS[Math.abs(value) < 10 ? 2 : value < 1000 ? 1 : 0].format(value);
export const percent = (part, whole) => `${whole ? Math.round((100 * part) / whole) : 0}%`;
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}`;
export const stopped = (text) => (/[.?]$/.test(text) ? text : `${text}.`);
export const sum = (values) => values.reduce((total, value) => total + value, 0);
export const lastPart = (name) => name.split("/").at(-1);

export function amount(resource, value) {
  if (resource.split("@")[0] === "kubernetes.io/batch-cpu") return number(value / 1000);
  if (!isBytes(resource) || Math.abs(value) < 1024) return number(value);
  const power = Math.min(6, Math.floor(Math.log2(Math.abs(value)) / 10));
  return `${number(value / 1024 ** power)} ${"KMGTPE"[power - 1]}i`;
}

export const quantity = (amounts, resource) => amount(resource, amountOf(amounts, resource));

export function resourceName(resource) {
  const [short, flavor] = resource.replace(/^(nvidia\.com|kubernetes\.io)\//, "").split("@");
  const name = /^[cg]pu$/.test(short) ? short.toUpperCase() : short === "memory" ? "Memory" : short;
  return flavor ? `${flavor} ${name}` : name;
}

/** GPUs first, since where a pool has them they are what teams compete for. */
export function inOrder(resources) {
  const rank = (name) => (/gpu(@|$)/.test(name) ? -1 : EVERYDAY.includes(name) ? 0 : 1);
  return resources.filter((name) => name !== "pods")
    .sort((a, b) => rank(a) - rank(b) || a.localeCompare(b));
}

export const listed = (amounts) => inOrder(Object.keys(amounts).filter((name) => !name.includes("@")))
  .map((name) => `${resourceName(name)} ${quantity(amounts, name)}`).join(" · ");

export const DAY = 86_400_000;
const DATE = new Intl.DateTimeFormat("en", { month: "short", day: "numeric", timeZone: "UTC" });

/** A time before 1980 is on the clock of a trace that starts at 0, and so is no date. */
export const isElapsed = (ms) => ms < 3652 * DAY;
export const day = (ms) => (isElapsed(ms) ? `${Math.floor(ms / DAY)}d` : DATE.format(ms));
export const clock = (ms) => new Date(ms).toISOString().slice(11, 19);
export const date = (ms) => new Date(ms).toISOString().slice(0, 10);
export const time = (ms) => `${isElapsed(ms) ? day(ms) : date(ms)} ${clock(ms)}`;

/** A time for the server, to the millisecond. */
export const moment = (ms) => (isElapsed(ms) ? `${ms / 1000}s` : new Date(ms).toISOString());

export function duration(ms) {
  const units = [["d", DAY], ["h", 3_600_000], ["min", 60_000], ["s", 1000]];
  const index = units.findIndex(([, size]) => ms >= size);
  if (index < 0) return "0 s";
  const [[name, size], [lesserName, lesser] = ["", Infinity]] = units.slice(index);
  const rest = Math.floor((ms % size) / lesser);
  return `${Math.floor(ms / size)} ${name}${rest ? ` ${rest} ${lesserName}` : ""}`;
}

/** A pool without rounds has changed nothing since its last, so its pods have aged all the same. */
export const nowMs = (stamp) => stamp.time_ms + (stamp.age_ms ?? 0);
export const since = (ms, stamp) => duration(nowMs(stamp) - ms);
export const ago = (ms, stamp) => (nowMs(stamp) - ms < 1000 ? "just now" : `${since(ms, stamp)} ago`);
