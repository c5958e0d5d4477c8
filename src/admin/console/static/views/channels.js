// The list of channels, and one channel.

import { get } from "../lib/api.js";
import { count, perSecond, rate } from "../lib/format.js";
import { region } from "../lib/live.js";
import { at, ofVhost } from "../lib/router.js";
import { list, numberColumn, paged, rateColumn, textColumn, vhostFilter, whole } from "../lib/table.js";
import { card, channelLink, facts, heading, link, state, tiles, userLink } from "../lib/widgets.js";
import { consumerList } from "./consumers.js";

/** @param {Channel} it */
const mode = (it) => (it.confirm ? "confirms" : it.transactional ? "transactions" : "");

/** @type {import("../lib/table.js").Column<Channel>[]} */
const COLUMNS = [
  { title: "Channel", sort: "name", kind: "name", cell: (it) => channelLink(it.name) },
  textColumn("User", "user"),
  textColumn("Vhost", "vhost"),
  { title: "State", sort: "state", cell: (it) => state(it.state) },
  { title: "Mode", cell: mode },
  numberColumn("Prefetch", "prefetch_count"),
  numberColumn("Unacked", "messages_unacknowledged"),
  numberColumn("Unconfirmed", "messages_unconfirmed"),
  rateColumn("Published", "publish"),
  rateColumn("Delivered", "deliver_get"),
];

/** @param {import("../lib/table.js").Source<Channel>} source @param {import("../lib/dom.js").Content} [tools] */
export function channelList(source, tools) {
  return list({
    noun: "channels",
    source,
    columns: COLUMNS,
    hint: "Clients open channels to publish and to consume.",
    searchBy: "address",
    tools,
  });
}

export function channels() {
  return [heading("Channels", ""), channelList(paged(ofVhost("channels")), vhostFilter())];
}

/** @param {Channel} it */
function details(it) {
  const about = facts([
    ["State", state(it.state)],
    ["Connection", link(at.connection(it.connection_details.name), it.connection_details.name)],
    ["User", userLink(it.user)],
    ["Vhost", it.vhost],
    ["Mode", mode(it)],
    ["Prefetch", it.prefetch_count || "unlimited"],
  ]);
  const figures = tiles([
    ["Published", perSecond(rate(it, "publish"))],
    ["Delivered", perSecond(rate(it, "deliver_get"))],
    ["Acked", perSecond(rate(it, "ack"))],
    ["Unacked", count(it.messages_unacknowledged)],
    ["Unconfirmed", count(it.messages_unconfirmed)],
  ]);
  return [figures, card("Details", about)];
}

/** @param {string} name */
export function channel(name) {
  /** @type {() => Promise<Channel>} */
  const load = () => get(at.channel(name));
  return [
    heading(name, "Channel"),
    region(load, details),
    consumerList(whole(async () => (await load()).consumer_details ?? [])),
  ];
}
