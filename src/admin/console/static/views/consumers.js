import { inVhost } from "../lib/router.js";
import { list, numberColumn, paged, vhostFilter } from "../lib/table.js";
import { badge, channelLink, flags, heading, pairs, queueLink } from "../lib/widgets.js";

/** @type {import("../lib/table.js").Column<Consumer>[]} */
const COLUMNS = [
  { title: "Tag", sort: "consumer_tag", kind: "name", cell: (it) => it.consumer_tag },
  { title: "Queue", sort: "queue.name", cell: (it) => queueLink(it.queue) },
  { title: "Channel", sort: "channel_details.name", cell: (it) => channelLink(it.channel_details.name) },
  {
    title: "State",
    sort: "activity_status",
    cell: ({ activity_status: it }) => badge(it.replace("_", " "), it === "waiting" ? "" : "good"),
  },
  {
    title: "Features",
    cell: (it) => [flags({ "no acks": !it.ack_required, exclusive: it.exclusive }), pairs(it.arguments)],
  },
  numberColumn("Prefetch", "prefetch_count"),
];

/** @param {import("../lib/table.js").Source<Consumer>} source @param {import("../lib/dom.js").Content} [tools] */
export function consumerList(source, tools) {
  return list({
    noun: "consumers",
    source,
    columns: COLUMNS,
    hint: "Messages wait in their queue until a client consumes them.",
    searchBy: "tag",
    tools,
  });
}

export function consumers() {
  return [heading("Consumers", ""), consumerList(paged(inVhost("consumers")), vhostFilter())];
}
