// The list of exchanges, and one exchange.

import { get, path, send } from "../lib/api.js";
import { chart } from "../lib/chart.js";
import { count, exchangeName, perSecond, rate } from "../lib/format.js";
import { ask, checkbox, confirm, input, row, select, tableInput, vhostInput } from "../lib/forms.js";
import { region } from "../lib/live.js";
import { at, go, inVhost } from "../lib/router.js";
import { list, paged, rateColumn, textColumn, vhostFilter } from "../lib/table.js";
import {
  button,
  card,
  columns,
  empty,
  exchangeLink,
  facts,
  fields,
  flags,
  heading,
  link,
  tabs,
} from "../lib/widgets.js";
import { bind, bindingList } from "./bindings.js";
import { policyCard } from "./policies.js";
import { publish } from "./publish.js";

const TYPES = ["direct", "topic", "fanout", "headers", "x-consistent-hash", "x-delayed-message"];

/** @param {Exchange} exchange */
export function alternateOf(exchange) {
  const name = exchange.arguments["alternate-exchange"] ?? exchange.effective_policy_definition?.["alternate-exchange"];
  return typeof name === "string" ? name : undefined;
}

/** @param {Exchange} exchange */
function features(exchange) {
  return flags({
    transient: !exchange.durable,
    internal: exchange.internal,
    "auto-delete": exchange.auto_delete,
    [`alternate ${alternateOf(exchange)}`]: alternateOf(exchange),
    [`policy ${exchange.policy}`]: exchange.policy,
  });
}

/** @type {import("../lib/table.js").Column<Exchange>[]} */
const COLUMNS = [
  { title: "Name", sort: "name", kind: "name", cell: exchangeLink },
  textColumn("Vhost", "vhost"),
  textColumn("Type", "type"),
  { title: "Features", kind: "minor", cell: features },
  rateColumn("In", "publish_in"),
  rateColumn("Out", "publish_out"),
];

function declare() {
  const inputs = [
    input("Name", "name", { required: true }),
    row(vhostInput(), select("Type", "type", TYPES)),
    row(checkbox("Durable", "durable", true), checkbox("Auto-delete", "auto_delete"), checkbox("Internal", "internal")),
    tableInput("Arguments", "arguments", ["alternate-exchange", "x-delayed-type"]),
  ];
  ask("New exchange", "Declare", inputs, async (values) => {
    const [vhost, name] = [values.text("vhost"), values.text("name")];
    await send("PUT", at.exchange({ vhost, name }), {
      type: values.text("type"),
      durable: values.flag("durable"),
      auto_delete: values.flag("auto_delete"),
      internal: values.flag("internal"),
      arguments: values.table("arguments"),
    });
    return `Declared exchange ${name}`;
  });
}

export function exchanges() {
  const hint = "You have no permissions in any vhost.";
  return [
    heading("Exchanges", "", button("New exchange", declare, "primary")),
    list({ noun: "exchanges", source: paged(inVhost("exchanges")), columns: COLUMNS, hint, tools: vhostFilter() }),
  ];
}

/** @param {Named} named */
function remove(named) {
  confirm("Delete", named.name, "Its bindings go with it, and publishing to it becomes an error.", async () => {
    await send("DELETE", at.exchange(named));
    go("/exchanges");
    return `Deleted exchange ${named.name}`;
  });
}

/** @param {Named} named */
function summary(named) {
  const rates = chart("Message rates", perSecond);
  const details = (/** @type {Exchange} */ it) => {
    rates.add([{ time: Date.now(), values: { In: rate(it, "publish_in"), Out: rate(it, "publish_out") } }]);
    const about = facts([
      ["Type", `${it.type}, ${it.durable ? "durable" : "transient"}`],
      ["Internal", it.internal && "only other exchanges can send to it"],
      ["Deleted", it.auto_delete && "after its last binding"],
      ["Delayed", it.messages_delayed !== undefined && count(it.messages_delayed)],
    ]);
    return columns(card("Details", about), card("Arguments", fields(it.arguments)), policyCard(it));
  };
  return [rates.element, region(() => get(at.exchange(named)), details)];
}

/** @param {string} vhost @param {string} segment @param {string} [part] */
export function exchange(vhost, segment, part) {
  if (!segment) return empty("No such page", "The address names no exchange.");
  const name = segment === "amq.default" ? "" : segment;
  const named = { vhost, name };
  const actions = [
    button("Publish", () => publish(named)),
    button("Explain a route", () => go(`/${at.explanation({ vhost, exchange: name, routing_key: "" })}`)),
    name && !name.startsWith("amq.") && button("Delete", () => remove(named), "danger"),
  ];
  /** @param {string} end @param {Partial<Binding>} given */
  const bound = (end, given) =>
    bindingList(
      paged(`${at.exchange(named)}/bindings/${end}`),
      name && button("New binding", () => bind({ vhost, ...given })),
    );
  return [
    heading(exchangeName(name), ["Exchange in ", link(path`exchanges?vhost=${vhost}`, `vhost ${vhost}`)], actions),
    tabs(at.exchange(named), part, {
      Overview: () => summary(named),
      Bindings: () => bound("source", { source: name }),
      Sources: () => bound("destination", { destination: name, destination_type: "exchange" }),
    }),
  ];
}
