// The list of queues, and one queue.

import { get, path, send } from "../lib/api.js";
import { chart } from "../lib/chart.js";
import { h, patch } from "../lib/dom.js";
import { bytes, compact, count, perSecond, rate } from "../lib/format.js";
import { ask, checkbox, confirm, input, row, select, tableInput, vhostInput } from "../lib/forms.js";
import { live } from "../lib/live.js";
import { at, go, inVhost } from "../lib/router.js";
import { list, numberColumn, paged, rateColumn, textColumn, vhostFilter, whole } from "../lib/table.js";
import {
  badge,
  button,
  card,
  columns,
  facts,
  fields,
  flags,
  heading,
  link,
  queueLink,
  tabs,
  tiles,
} from "../lib/widgets.js";
import { bind, bindingList } from "./bindings.js";
import { consumerList } from "./consumers.js";
import { messages } from "./messages.js";
import { policyCard } from "./policies.js";
import { publish } from "./publish.js";
import { replay, replayNotice } from "./replay.js";

const COMMON_ARGUMENTS = [
  "x-message-ttl",
  "x-expires",
  "x-max-length",
  "x-overflow",
  "x-dead-letter-exchange",
  "x-dead-letter-routing-key",
  "x-max-priority",
  "x-single-active-consumer",
];

/** @param {Queue} queue */
function features(queue) {
  const has = (/** @type {string} */ name) =>
    `x-${name}` in queue.arguments || name in (queue.effective_policy_definition ?? {});
  return flags({
    down: queue.node === null,
    transient: !queue.durable,
    exclusive: queue.exclusive,
    "auto-delete": queue.auto_delete,
    TTL: has("message-ttl"),
    limited: has("max-length") || has("max-length-bytes"),
    DLX: has("dead-letter-exchange"),
    priority: has("max-priority"),
    [`policy ${queue.policy}`]: queue.policy,
  });
}

/** @type {import("../lib/table.js").Column<Queue>[]} */
const COLUMNS = [
  { title: "Name", sort: "name", kind: "name", cell: queueLink },
  textColumn("Vhost", "vhost"),
  { ...textColumn("Type", "type"), kind: "minor" },
  { title: "Features", kind: "minor", cell: features },
  numberColumn("Ready", "messages_ready"),
  numberColumn("Unacked", "messages_unacknowledged"),
  numberColumn("Consumers", "consumers"),
  rateColumn("In", "publish"),
  rateColumn("Out", "deliver_get"),
];

function declare() {
  const types = { "": "Default", classic: "classic", quorum: "quorum", stream: "stream" };
  const inputs = [
    input("Name", "name", { required: true }),
    row(vhostInput(), select("Type", "type", types)),
    row(checkbox("Durable", "durable", true), checkbox("Auto-delete", "auto_delete")),
    tableInput("Arguments", "arguments", COMMON_ARGUMENTS),
  ];
  ask("New queue", "Declare", inputs, async (values) => {
    const [vhost, name] = [values.text("vhost"), values.text("name")];
    await send("PUT", at.queue({ vhost, name }), {
      durable: values.flag("durable"),
      auto_delete: values.flag("auto_delete"),
      arguments: { "x-queue-type": values.text("type") || undefined, ...values.table("arguments") },
    });
    return `Declared queue ${name}`;
  });
}

export function queues() {
  const hint = "Clients declare the queues that they need, or you can declare one here.";
  return [
    heading("Queues", "", button("New queue", declare, "primary")),
    list({ noun: "queues", source: paged(inVhost("queues")), columns: COLUMNS, hint, tools: vhostFilter() }),
  ];
}

/** @param {Named} named */
function purge(named) {
  confirm("Purge", named.name, "Its ready messages are lost for good. Those that consumers hold stay.", async () => {
    await send("DELETE", `${at.queue(named)}/contents`);
    return `Purged ${named.name}`;
  });
}

/** @param {Named} named */
function remove(named) {
  confirm(
    "Delete",
    named.name,
    "Its messages and bindings are lost for good, and its consumers are cancelled.",
    async () => {
      await send("DELETE", at.queue(named));
      go("/queues");
      return `Deleted queue ${named.name}`;
    },
  );
}

/** @param {Queue} queue */
function figures(queue) {
  return tiles([
    ["Ready", count(queue.messages_ready)],
    ["Unacked", count(queue.messages_unacknowledged)],
    ["Consumers", count(queue.consumers)],
    ["In", perSecond(rate(queue, "publish"))],
    ["Out", perSecond(rate(queue, "deliver_get"))],
    ["Size", bytes(queue.message_bytes)],
  ]);
}

/** @param {Queue} queue @returns {[string, import("../lib/dom.js").Content][]} */
function place({ node, shard, group, members = [], online = [] }) {
  if (group === undefined) return [["Home", `${node}, shard ${shard}`]];
  const member = (/** @type {string} */ name) =>
    online.includes(name) ? badge(name, "good") : badge(`${name} is away`, "bad");
  return [
    ["Leader", node ? `${node}, group ${group}` : badge(`none in group ${group}`, "bad")],
    ["Members", members.length > 0 && h("span", { class: "chips" }, members.map(member))],
  ];
}

/** @param {Queue} queue */
function details(queue) {
  const about = facts([
    ["Type", `${queue.type}, ${queue.durable ? "durable" : "transient"}`],
    ["Deleted", queue.exclusive ? "with its connection" : queue.auto_delete && "after its last consumer"],
    ...place(queue),
    ["In memory", bytes(queue.memory)],
    ["Delayed", Boolean(queue.messages_delayed) && count(queue.messages_delayed)],
  ]);
  return columns(card("Details", about), card("Arguments", fields(queue.arguments)), policyCard(queue));
}

/** @param {string} vhost @param {string} name @param {string} [part] */
export function queue(vhost, name, part) {
  const named = { vhost, name };
  const [summary, settings] = [h("div", { class: "stack" }), h("div")];
  const [rates, backlog] = [chart("Message rates", perSecond), chart("Backlog", compact)];
  /** @type {() => Promise<Queue>} */
  const load = () => get(at.queue(named));
  live(load, (it) => {
    const time = Date.now();
    patch(summary, figures(it), replayNotice(it.replay));
    patch(settings, details(it));
    rates.add([{ time, values: { In: rate(it, "publish"), Out: rate(it, "deliver_get"), Acked: rate(it, "ack") } }]);
    backlog.add([{ time, values: { Ready: it.messages_ready ?? 0, Unacked: it.messages_unacknowledged ?? 0 } }]);
  });
  const actions = [
    button("Publish", () => publish({ vhost, name: "" }, name)),
    button("Replay dead letters", () => replay(named)),
    button("Purge", () => purge(named), "danger"),
    button("Delete", () => remove(named), "danger"),
  ];
  const bindHere = () => bind({ vhost, destination: name, destination_type: "queue" });
  return [
    heading(name, ["Queue in ", link(path`queues?vhost=${vhost}`, `vhost ${vhost}`)], actions),
    summary,
    tabs(at.queue(named), part, {
      Overview: () => [columns(rates.element, backlog.element), settings],
      Messages: () => messages(named),
      Bindings: () => bindingList(paged(`${at.queue(named)}/bindings`), button("New binding", bindHere)),
      Consumers: () => consumerList(whole(async () => (await load()).consumer_details ?? [])),
    }),
  ];
}
