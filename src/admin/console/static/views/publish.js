// Publishing a test message.

import { send } from "../lib/api.js";
import { h, replace } from "../lib/dom.js";
import { exchangeName } from "../lib/format.js";
import { checkbox, dialog, form, input, row, submit, tableInput, textarea } from "../lib/forms.js";
import { refreshAll } from "../lib/live.js";
import { at } from "../lib/router.js";
import { button, link, notice } from "../lib/widgets.js";

const PROPERTIES = ["content_type", "correlation_id", "reply_to", "message_id", "expiration", "priority"];
const NUMERIC_PROPERTIES = ["priority", "timestamp", "delivery_mode"];

/** An expiration of 5000 is a string on the wire. @param {Table} table */
function typed(table) {
  const entries = Object.entries(table).map(([name, value]) => [
    name,
    NUMERIC_PROPERTIES.includes(name) ? value : String(value),
  ]);
  return Object.fromEntries(entries);
}

/** The dialog stays open, to send another. @param {Named} exchange */
export function publish(exchange, key = "") {
  const outcome = h("div", { role: "status" });
  const more = [tableInput("Headers", "headers"), tableInput("Properties", "properties", PROPERTIES)];
  const inputs = [
    input("Routing key", "key", { value: key }),
    textarea("Body", "body", { rows: 6 }),
    row(checkbox("Persistent", "persistent", true), checkbox("The body is Base64", "base64")),
    h("details", {}, h("summary", {}, "Headers and properties"), h("div", { class: "stack" }, more)),
    outcome,
  ];
  let sent = 0;
  /** @param {import("../lib/forms.js").Values} values */
  async function action(values) {
    replace(outcome);
    const [routing_key, headers] = [values.text("key"), values.table("headers")];
    /** @type {{ routed: boolean }} */
    const { routed } = await send("POST", `${at.exchange(exchange)}/publish`, {
      routing_key,
      payload: values.text("body"),
      payload_encoding: values.flag("base64") ? "base64" : "string",
      properties: { delivery_mode: values.flag("persistent") ? 2 : 1, ...typed(values.table("properties")), headers },
    });
    const why = link(
      at.explanation({ vhost: exchange.vhost, exchange: exchange.name, routing_key }, values.text("headers")),
      "Explain",
    );
    const text = `Message ${++sent} ${routed ? "was routed" : "reached no queue"}. `;
    replace(outcome, notice(routed ? "good" : "warn", text, why));
    refreshAll();
  }
  dialog(`Publish to ${exchangeName(exchange.name)}`, (close) =>
    form(inputs, [button("Close", close), submit("Publish")], action),
  );
}
