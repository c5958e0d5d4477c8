// Numbers, times and values as people read them.

const NONE = "–";
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @typedef {(number: number | undefined) => string} Format */

/** @param {(number: number) => string} format @returns {Format} */
const optional = (format) => (number) => (typeof number === "number" ? format(number) : NONE);

export const count = optional(whole.format);
export const compact = optional(short.format);
export const perSecond = optional((number) => `${short.format(Math.round(number * 10) / 10)}/s`);
export const percent = optional((share) => `${Math.round(share * 100)}%`);
export const millis = optional((number) => `${short.format(number)} ms`);

export const bytes = optional((number) => {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(number, 1)) / 10));
  const scaled = number / 1024 ** power;
  return `${Number(scaled.toFixed(scaled < 100 ? 1 : 0))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
});

export const duration = optional((milliseconds) => {
  const seconds = Math.max(0, Math.floor(milliseconds / 1000));
  const [minutes, hours, days] = [60, 3600, 86400].map((unit) => Math.floor(seconds / unit));
  if (days) return `${days} d ${hours % 24} h`;
  if (hours) return `${hours} h ${minutes % 60} min`;
  return minutes ? `${minutes} min` : `${seconds} s`;
});

/** @param {number} time Milliseconds since 1970. */
export const ago = (time) => `${duration(Date.now() - time)} ago`;
/** @param {number} time */
export const clock = (time) => new Date(time).toLocaleTimeString("en-GB");
/** @param {number} time */
export const date = (time) => new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "medium" });

/** @param {number} number @param {string} noun */
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {string} name */
export const exchangeName = (name) => name || "(default)";

/** @param {{ message_stats?: Stats }} thing @param {string} statistic */
export const rate = (thing, statistic) => thing.message_stats?.[`${statistic}_details`]?.rate ?? 0;

/** What is valid JSON is that value, and all else is a string. @param {string} text @returns {unknown} */
function parseValue(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

/** The reverse of `parseValue`: a string has quotes only where it needs them. @param {unknown} value */
export function valueText(value) {
  const isPlain = typeof value === "string" && /^\S(.*\S)?$/.test(value) && parseValue(value) === value;
  return isPlain ? value : JSON.stringify(value);
}

/** Reads lines of `name = value`. @param {string} text @returns {Table} */
export function parseTable(text) {
  const lines = text.split("\n").map((line) => line.trim());
  const entry = (/** @type {string} */ line) => {
    const [, name, value] = /^(.+?)\s*=\s*(.*)$/.exec(line) ?? [];
    if (!name) throw new Error(`Expected name = value, found: ${line}`);
    return [name, parseValue(value)];
  };
  return Object.fromEntries(lines.filter(Boolean).map(entry));
}

/** @param {Table} table */
export function tableText(table, separator = "\n") {
  return Object.entries(table)
    .map(([name, value]) => `${name} = ${valueText(value)}`)
    .join(separator);
}
