// The list of connections, and one connection.

import { get, send } from "../lib/api.js";
import { ago, bytes, count, date } from "../lib/format.js";
import { confirm } from "../lib/forms.js";
import { region } from "../lib/live.js";
import { at, go, ofVhost } from "../lib/router.js";
import { list, numberColumn, paged, textColumn, vhostFilter } from "../lib/table.js";
import { button, card, columns, facts, fields, flags, heading, link, state, tiles, userLink } from "../lib/widgets.js";
import { channelList } from "./channels.js";

/** @param {{ rate: number }} details */
const throughput = ({ rate }) => `${bytes(rate)}/s`;

/** @type {import("../lib/table.js").Column<Connection>[]} */
const COLUMNS = [
  { title: "From", sort: "name", kind: "name", cell: ({ name }) => link(at.connection(name), name.split(" -> ")[0]) },
  {
    title: "Client",
    sort: "user_provided_name",
    cell: (it) => String(it.user_provided_name ?? it.client_properties.product ?? ""),
  },
  textColumn("User", "user"),
  textColumn("Vhost", "vhost"),
  { title: "State", sort: "state", cell: (it) => state(it.state) },
  numberColumn("Channels", "channels"),
  { title: "In", sort: "recv_oct_details.rate", kind: "number", cell: (it) => throughput(it.recv_oct_details) },
  { title: "Out", sort: "send_oct_details.rate", kind: "number", cell: (it) => throughput(it.send_oct_details) },
  { title: "Connected", sort: "connected_at", kind: "number", cell: (it) => ago(it.connected_at) },
];

export function connections() {
  const [source, hint] = [paged(ofVhost("connections")), "No AMQP client is connected."];
  return [
    heading("Connections", ""),
    list({ noun: "connections", source, columns: COLUMNS, hint, searchBy: "address", tools: vhostFilter() }),
  ];
}

/** @param {Connection} it */
function details(it) {
  const { capabilities, ...properties } = it.client_properties;
  const about = facts([
    ["State", state(it.state)],
    ["User", [userLink(it.user), `, by ${it.auth_mechanism}`]],
    ["Vhost", it.vhost],
    ["TLS", it.ssl_protocol ?? "none"],
    ["Connected", date(it.connected_at)],
    ["Heartbeat", it.timeout ? `${it.timeout} s` : "none"],
    ["Largest frame", bytes(it.frame_max)],
    ["Home", `${it.node}, shard ${it.shard}`],
  ]);
  return [
    tiles([
      ["Channels", count(it.channels)],
      ["In", throughput(it.recv_oct_details)],
      ["Out", throughput(it.send_oct_details)],
    ]),
    columns(card("Details", about), card("Client properties", fields(properties), flags(Object(capabilities)))),
  ];
}

/** @param {string} name */
export function connection(name) {
  const close = () =>
    confirm(
      "Close",
      name,
      "Its unacknowledged messages return to their queues, and its exclusive queues are deleted.",
      async () => {
        await send("DELETE", at.connection(name));
        go("/connections");
        return `Closed ${name}`;
      },
    );
  return [
    heading(name, "Connection", button("Close", close, "danger")),
    region(() => get(at.connection(name)), details),
    channelList(paged(`${at.connection(name)}/channels`)),
  ];
}
