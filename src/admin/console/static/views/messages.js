// Browsing a queue, which leaves its messages as they are, and taking some out, which does not.

import { get, send } from "../lib/api.js";
import { h, patch, replace } from "../lib/dom.js";
import { bytes, count, counted, date, tableText } from "../lib/format.js";
import { ask, input, row, select } from "../lib/forms.js";
import { live } from "../lib/live.js";
import { at, parameter, remember } from "../lib/router.js";
import { grid, pageButton } from "../lib/table.js";
import { badge, button, code, empty, exchangeLink, facts, fields, link, muted, queueLink } from "../lib/widgets.js";
import { body } from "./body.js";

const PAGE_SIZE = 20;
const MAX_BODY_BYTES = 64 << 10;
const PREVIEW_CHARACTERS = 160;
/** What the table of deaths says already. */
const DEATH_HEADER = /^x-(death$|(first|last)-death-)/;

/** The latest first. Any publisher can set the header, so its shape is checked. @param {Message} message @returns {Death[]} */
function deathsOf(message) {
  const deaths = message.properties.headers?.["x-death"];
  /** @param {Partial<Death> | null} it */
  const isDeath = (it) => [it?.queue, it?.reason, it?.exchange].every((field) => typeof field === "string");
  return Array.isArray(deaths) && deaths.every(isDeath) ? deaths : [];
}

/** @param {string} vhost @param {Death[]} deaths */
function history(vhost, deaths) {
  /** @type {import("../lib/table.js").Column<Death>[]} */
  const columns = [
    { title: "Died in", cell: (death) => queueLink({ vhost, name: death.queue }) },
    { title: "Reason", cell: (death) => badge(death.reason, "warn") },
    { title: "Times", cell: (death) => count(death.count) },
    { title: "Published to", cell: (death) => exchangeLink({ vhost, name: death.exchange }) },
    { title: "Routing keys", cell: (death) => code([death["routing-keys"]].flat().join(", ")) },
    { title: "When", cell: (death) => date(Number(death.time) * 1000) },
  ];
  return h("div", { class: "wide" }, h("h3", {}, "Dead-letter history"), grid(columns, deaths));
}

/** @param {string} vhost @param {Message} message */
function particulars(vhost, message) {
  const [{ headers = {}, ...properties }, deaths] = [message.properties, deathsOf(message)];
  const own = Object.fromEntries(
    Object.entries(headers).filter(([name]) => !(deaths.length && DEATH_HEADER.test(name))),
  );
  const why = link(at.explanation({ ...message, vhost }, tableText(own)), "Explain its route");
  const envelope = facts([
    ["Exchange", exchangeLink({ vhost, name: message.exchange })],
    ["Routing key", [code(message.routing_key), " ", why]],
  ]);
  const about = [envelope, h("h3", {}, "Properties"), fields(properties), h("h3", {}, "Headers"), fields(own)];
  return h(
    "div",
    { class: "particulars" },
    h("div", {}, body(message)),
    h("div", {}, about),
    deaths.length > 0 && history(vhost, deaths),
  );
}

/** @param {string} vhost @param {Message} message @param {number} position */
function entry(vhost, message, position) {
  const death = deathsOf(message).at(0);
  const summary = h(
    "summary",
    {},
    muted(count(position)),
    code(message.routing_key),
    h(
      "span",
      { class: "preview" },
      message.payload_encoding === "string" ? message.payload.slice(0, PREVIEW_CHARACTERS) : "(binary)",
    ),
    h("span", { class: "chips" }, message.redelivered && badge("redelivered"), death && badge(death.reason, "warn")),
    muted(bytes(message.payload_bytes)),
  );
  const element = h("details", { class: "message" }, summary);
  element.addEventListener("toggle", () => element.append(particulars(vhost, message)), { once: true });
  return element;
}

/** @param {Named} queue */
function take(queue) {
  const modes = { reject_requeue_false: "Reject them", ack_requeue_false: "Delete them" };
  const inputs = [
    h(
      "p",
      {},
      "Takes messages from the head of the queue. Rejected ones go to its dead-letter exchange; if it has none, they are lost like deleted ones.",
    ),
    row(
      input("How many", "count", { type: "number", min: 1, max: 50_000, value: 1, required: true }),
      select("Then", "mode", modes),
    ),
  ];
  /** @param {import("../lib/forms.js").Values} values */
  async function action(values) {
    /** @type {Message[]} */
    const taken = await send("POST", `${at.queue(queue)}/get`, {
      count: values.number("count"),
      ackmode: values.text("mode"),
      truncate: 0,
    });
    return `Removed ${counted(taken.length, "message")}`;
  }
  ask(`Remove messages from ${queue.name}?`, "Remove", inputs, action, "primary danger");
}

/** @param {Named} queue */
export function messages(queue) {
  const [entries, pager] = [h("div"), h("footer", { class: "pager" })];
  const offset = () => Math.max(0, parseInt(parameter("offset")) || 0);
  const start = h("input", { type: "number", min: 1 });
  start.onchange = () => turn(Number(start.value) - 1);
  // One more than is shown tells whether there is a next page. A page holds still while it is read.
  const load = () =>
    get(`${at.queue(queue)}/messages`, { offset: offset(), limit: PAGE_SIZE + 1, truncate: MAX_BODY_BYTES });
  const refresh = live(load, show, Infinity);

  /** @param {number} to */
  function turn(to) {
    remember({ offset: to > 0 && to });
    refresh();
  }

  /** @param {Message[]} found */
  function show(found) {
    const first = offset();
    const shown = found.slice(0, PAGE_SIZE).map((message, index) => entry(queue.vhost, message, first + index + 1));
    if (shown.length) shown[0].open = true;
    start.value = String(first + 1);
    replace(
      entries,
      shown.length
        ? shown
        : empty("No messages", first ? "The queue ends before this position." : "None is ready in this queue."),
    );
    patch(
      pager,
      muted("Browsing consumes nothing, and marks nothing as redelivered."),
      pageButton("Previous", first === 0, () => turn(first - PAGE_SIZE)),
      pageButton("Next", found.length <= PAGE_SIZE, () => turn(first + PAGE_SIZE)),
    );
  }

  const tools = [
    h("label", { class: "check" }, "From position", start),
    button("Refresh", refresh),
    button("Reject or delete", () => take(queue), "danger"),
  ];
  return h("section", { class: "card flush" }, h("div", { class: "toolbar" }, tools), entries, pager);
}
