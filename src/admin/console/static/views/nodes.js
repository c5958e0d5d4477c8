// The broker's nodes, and in a cluster what each of them leads and lacks.

import { get, may, Refusal } from "../lib/api.js";
import { bytes, count, counted, duration } from "../lib/format.js";
import { region } from "../lib/live.js";
import { grid } from "../lib/table.js";
import { badge, card, flags, muted, notice } from "../lib/widgets.js";

/** @type {Record<Member["state"], import("../lib/widgets.js").Tone>} */
const TONES = { running: "good", joining: "warn", stopping: "warn", unreachable: "bad" };

/** A broker joins a cluster only by a restart, which ends the session. So one that is alone is asked once. */
let isAlone = false;
addEventListener("sessionchange", () => (isAlone = false));

/** @returns {Promise<Cluster | null>} */
async function loadCluster() {
  try {
    return isAlone ? null : await get("cluster");
  } catch (error) {
    isAlone = error instanceof Refusal && error.status === 400;
    if (isAlone) return null;
    throw error;
  }
}

const nameOf = (/** @type {Member} */ member) => `leveret@node${member.id}`;

/** @param {Cluster | null} cluster */
function troubles(cluster) {
  if (!cluster) return "";
  const away = cluster.nodes.filter((member) => member.state === "unreachable").map(nameOf);
  const leaderless = cluster.groups.filter((group) => group.leader === null).length;
  const outage = `No leader in ${counted(leaderless, "group")} of ${cluster.groups.length}: their queues are down.`;
  const outcome = leaderless ? outage : "Every durable queue is still served.";
  if (away.length) return notice(leaderless ? "bad" : "warn", `Out of reach: ${away.join(", ")}. ${outcome}`);
  return leaderless ? notice("bad", outage) : "";
}

/** Stands above every view, and is empty while all is well. */
export function clusterBanner() {
  if (!may("monitoring")) return "";
  const element = region(loadCluster, troubles);
  element.role = "status";
  return element;
}

/** @typedef {import("../lib/table.js").Column<BrokerNode & { member?: Member }>} Column */

/** @type {(title: string, cell: Column["cell"]) => Column} */
const figure = (title, cell) => ({ title, kind: "number", cell });

/** @type {Column[]} */
const IDENTITY = [
  { title: "Node", kind: "name", cell: (node) => node.name },
  {
    title: "State",
    cell: ({ member, disk_free_alarm }) => [
      badge(member?.state ?? "running", TONES[member?.state ?? "running"]),
      " ",
      flags({ leaving: member?.leaving, "low disk": member?.low_disk || disk_free_alarm }),
    ],
  },
];

/** @type {Column[]} */
const REPLICATION = [
  { title: "Address", kind: "minor", cell: ({ member }) => member?.address },
  { title: "Version", kind: "minor", cell: ({ member }) => member?.version },
  figure("Leads", ({ member }) => count(member?.leads)),
  figure("Copies", ({ member }) => count(member?.copies)),
  figure("Lag", ({ member }) => count(member?.lag ?? undefined)),
];

/** @type {Column[]} */
const RESOURCES = [
  figure("Shards", (node) => count(node.shards?.length)),
  figure("Memory", (node) => [bytes(node.mem_used), node.mem_limit ? muted(` of ${bytes(node.mem_limit)}`) : ""]),
  figure("Free disk", (node) => bytes(node.disk_free)),
  figure("Open files", (node) => count(node.fd_used)),
  figure("Uptime", (node) => duration(node.uptime)),
];

/** @param {[BrokerNode[], Cluster | null]} answers */
function table([all, cluster]) {
  if (!cluster) return card("Nodes", grid([...IDENTITY, ...RESOURCES], all));
  const rows = cluster.nodes.map((member) => {
    const name = nameOf(member);
    return { ...all.find((node) => node.name === name), name, member };
  });
  const title = cluster.settled ? "Nodes" : "Nodes, with copies or leaders on the move";
  return card(title, grid([...IDENTITY, ...REPLICATION, ...RESOURCES], rows));
}

export function nodes() {
  return region(() => Promise.all([get("nodes"), loadCluster()]), table);
}
