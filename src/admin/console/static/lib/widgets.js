// The small pieces that views are made of.

import { may } from "./api.js";
import { h } from "./dom.js";
import { exchangeName, valueText } from "./format.js";
import { at } from "./router.js";

/** @typedef {import("./dom.js").Content} Content */
/** @typedef {"" | "good" | "warn" | "bad"} Tone */

/** @param {string} address @param {Content} text */
export const link = (address, text) => h("a", { href: `#/${address}` }, text);
/** @param {Named} queue */
export const queueLink = (queue) => link(at.queue(queue), queue.name);
/** @param {Named} exchange */
export const exchangeLink = (exchange) => link(at.exchange(exchange), exchangeName(exchange.name));
/** Without the broker's own address, which is the same for all. @param {string} name */
export const channelLink = (name) => link(at.channel(name), name.replace(/ -> \S+/, ""));
/** @param {string} name */
export const userLink = (name) => (may("administrator") ? link(at.user(name), name) : name);

/** @param {Content} text @param {Tone} tone */
export const badge = (text, tone = "") => h("span", { class: `badge ${tone}` }, text);
/** @param {Content[]} text */
export const muted = (...text) => h("span", { class: "muted" }, ...text);
/** @param {string} text */
export const code = (text) => (text ? h("code", {}, text) : muted("(empty)"));
/** @param {Tone} tone @param {Content[]} content */
export const notice = (tone, ...content) => h("div", { class: `notice ${tone}` }, ...content);
/** @param {string} title @param {Content} hint */
export const empty = (title, hint = "") => h("div", { class: "empty" }, h("strong", {}, title), h("p", {}, hint));

/** @param {string} label @param {() => unknown} onclick @param {"" | "primary" | "danger" | "quiet"} kind */
export const button = (label, onclick, kind = "") => h("button", { type: "button", class: kind, onclick }, label);

/** A badge for each that holds. @param {Record<string, unknown>} conditions */
export function flags(conditions) {
  return h(
    "span",
    { class: "chips" },
    Object.entries(conditions).map(([name, holds]) => Boolean(holds) && badge(name)),
  );
}

/** @param {string} name Of a connection or channel. */
export const state = (name) => badge(name, name === "running" ? "good" : name === "blocked" ? "bad" : "warn");

/** Arguments, in a row. @param {Table} table */
export function pairs(table) {
  const pair = (/** @type {[string, unknown]} */ [name, value]) => h("code", {}, muted(name, " "), valueText(value));
  return h("span", { class: "chips" }, Object.entries(table).map(pair));
}

/** A list of terms. Those without content are left out. @param {[string, Content][]} entries */
export function facts(entries) {
  const given = entries.filter(([, content]) => content || content === 0);
  return h(
    "dl",
    { class: "facts" },
    given.map(([term, content]) => [h("dt", {}, term), h("dd", {}, content)]),
  );
}

/** Arguments or headers, one below the other. @param {Table} table */
export function fields(table) {
  const entries = Object.entries(table);
  return entries.length ? facts(entries.map(([name, value]) => [name, code(valueText(value))])) : muted("None");
}

/** @param {string} title @param {Content[]} content */
export const card = (title, ...content) => h("section", { class: "card" }, h("h2", {}, title), ...content);
/** @param {Content[]} cards */
export const columns = (...cards) => h("div", { class: "columns" }, ...cards);

/** Headline figures, each with the address of its list if it has one. @param {[string, string, string?][]} figures */
export function tiles(figures) {
  const tile = (/** @type {[string, string, string?]} */ [label, value, address]) =>
    h(address ? "a" : "div", { href: address && `#/${address}` }, muted(label), h("strong", {}, value));
  return h("div", { class: "tiles" }, figures.map(tile));
}

/** @param {string} title @param {Content} context @param {Content[]} actions */
export function heading(title, context, ...actions) {
  const text = h("div", {}, h("h1", {}, title), h("p", { class: "muted" }, context));
  return h("header", { class: "heading" }, text, h("div", { class: "actions" }, ...actions));
}

/**
 * Links to the parts of a view, and the part that is open. The first part is at `base` itself.
 * @param {string} base @param {string | undefined} open @param {Record<string, () => Content>} parts
 */
export function tabs(base, open, parts) {
  const labels = Object.keys(parts);
  const chosen = labels.find((label) => label.toLowerCase() === open) ?? labels[0];
  const tab = (/** @type {string} */ label) => {
    const href = label === labels[0] ? `#/${base}` : `#/${base}/${label.toLowerCase()}`;
    return h("a", { href, "aria-current": label === chosen && "page" }, label);
  };
  return h(
    "div",
    { class: "stack" },
    h("nav", { class: "tabs", "aria-label": "Parts" }, labels.map(tab)),
    parts[chosen](),
  );
}
