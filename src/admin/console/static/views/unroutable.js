import { get } from "../lib/api.js";
import { ago } from "../lib/format.js";
import { at, inVhost } from "../lib/router.js";
import { list, textColumn, vhostFilter, whole } from "../lib/table.js";
import { code, exchangeLink, heading, link } from "../lib/widgets.js";

/** @type {import("../lib/table.js").Column<Unroutable>[]} */
const COLUMNS = [
  { title: "Routing key", sort: "routing_key", kind: "name", cell: (it) => code(it.routing_key) },
  { title: "Exchange", sort: "exchange", cell: ({ vhost, exchange }) => exchangeLink({ vhost, name: exchange }) },
  textColumn("Vhost", "vhost"),
  { title: "Last seen", sort: "time", cell: (it) => ago(it.time) },
  { title: "", kind: "buttons", cell: (it) => link(at.explanation(it), "Explain") },
];

export function unroutable() {
  /** @type {import("../lib/table.js").Source<Unroutable>} */
  const source = whole(() => get(inVhost("unroutable")));
  const hint = "Every recent message has reached a queue.";
  return [
    heading("Unroutable", "A sample of recent messages that reached no queue. Their bodies and headers are not kept."),
    list({
      noun: "misses",
      source,
      columns: COLUMNS,
      hint,
      searchBy: "key or exchange",
      tools: vhostFilter(),
    }),
  ];
}
