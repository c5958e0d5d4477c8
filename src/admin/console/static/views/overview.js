// The broker at a glance: what needs attention, and the last ten minutes.

import { get, may } from "../lib/api.js";
import { chart } from "../lib/chart.js";
import { h, patch } from "../lib/dom.js";
import { ago, bytes, compact, count, counted, exchangeName, millis, percent, perSecond, rate } from "../lib/format.js";
import { live, region } from "../lib/live.js";
import { at } from "../lib/router.js";
import { badge, code, columns, heading, link, muted, queueLink, tiles } from "../lib/widgets.js";
import { nodes } from "./nodes.js";
import { progress } from "./replay.js";

/** Of each kind of concern. */
const MAX_SHOWN = 3;
const RECENT_MS = 600_000;

/** @typedef {import("../lib/dom.js").Content} Content */

/** @param {import("../lib/widgets.js").Tone} tone @param {string} label @param {Content} text @param {Content} action */
function concern(tone, label, text, action) {
  return h("li", {}, badge(label, tone), h("span", {}, text), action);
}

/** @param {Attention} attention */
function concerns({ low_disk, blocked_publishers, slowed_publishers, growing_queues, unroutable, replays }) {
  const recent = unroutable.filter(({ time }) => Date.now() - time < RECENT_MS);
  const connections = link("connections?sort=state", "Connections");
  const items = [
    low_disk &&
      concern(
        "bad",
        "Low disk",
        `${counted(blocked_publishers, "publisher")} blocked until there is room again`,
        connections,
      ),
    slowed_publishers > 0 &&
      concern(
        "warn",
        "Slowed",
        `${counted(slowed_publishers, "publisher")} sending faster than the queues take`,
        connections,
      ),
    ...growing_queues.slice(0, MAX_SHOWN).map((queue) => {
      const text = [
        queueLink(queue),
        ` has no consumer, holds ${count(queue.messages_ready)} and grows by ${perSecond(queue.rate)}`,
      ];
      return concern("warn", "Growing", text, link(`${at.queue(queue)}/messages`, "Browse"));
    }),
    growing_queues.length > MAX_SHOWN &&
      concern(
        "warn",
        "Growing",
        "More queues grow without a consumer",
        link("queues?sort=messages_ready_details.rate&order=down", "Queues"),
      ),
    ...recent.slice(0, MAX_SHOWN).map((message) => {
      const text = [
        code(message.routing_key),
        ` to ${exchangeName(message.exchange)} reached no queue `,
        muted(ago(message.time)),
      ];
      return concern("warn", "Unroutable", text, link(at.explanation(message), "Explain"));
    }),
    recent.length > MAX_SHOWN &&
      concern("warn", "Unroutable", counted(recent.length - MAX_SHOWN, "more key"), link("unroutable", "All")),
    ...replays.map((replay) => concern("", "Replaying", queueLink(replay), progress(replay))),
  ].filter(Boolean);
  const calm = concern(
    "good",
    "All clear",
    "No blocked publishers, unroutable messages, or queues that grow without a consumer",
    "",
  );
  return h("ul", { class: "card concerns", "aria-label": "Needs attention" }, items.length ? items : calm);
}

/** @param {Overview} totals */
function figures(totals) {
  const { queue_totals: depth, object_totals: objects } = totals;
  return tiles([
    ["Published", perSecond(rate(totals, "publish"))],
    ["Delivered", perSecond(rate(totals, "deliver_get"))],
    ["Ready", count(depth.messages_ready), "queues?sort=messages_ready&order=down"],
    ["Unacked", count(depth.messages_unacknowledged), "queues?sort=messages_unacknowledged&order=down"],
    ["Queues", count(objects.queues), "queues"],
    ["Connections", count(objects.connections), "connections"],
    ["Consumers", count(objects.consumers), "consumers"],
  ]);
}

/** @param {"load" | "sync_ms"} field @returns {(moment: Moment) => Record<string, number | null>} */
function byShard(field) {
  return ({ shards }) => Object.fromEntries(shards.map((shard) => [`Shard ${shard.shard}`, shard[field]]));
}

function charts() {
  /** @type {[ReturnType<typeof chart>, (moment: Moment) => Record<string, number | null>][]} */
  const all = [
    [
      chart("Message rates", perSecond),
      ({ rates }) => ({
        Published: rates.publish,
        Delivered: rates.deliver_get,
        Acked: rates.ack,
        Unroutable: rates.return_unroutable + rates.drop_unroutable,
      }),
    ],
    [chart("Backlog", compact), (it) => ({ Ready: it.messages_ready, Unacked: it.messages_unacknowledged })],
    [chart("Shard load", percent, { least: 1 }), byShard("load")],
    [chart("Sync latency", millis), byShard("sync_ms")],
    [chart("Memory", bytes, { base: 1024 }), (it) => ({ Used: it.mem_used })],
    [chart("Disk", bytes, { base: 1024 }), (it) => ({ Free: it.disk_free })],
  ];
  let since = 0;
  live(
    () => get("history", { since }),
    (/** @type {Moment[]} */ moments) => {
      since = moments.at(-1)?.time ?? since;
      for (const [{ add }, read] of all) add(moments.map((moment) => ({ time: moment.time, values: read(moment) })));
    },
  );
  const elements = all.map(([{ element }]) => element);
  return [columns(elements.slice(0, 2)), h("div", { class: "columns small" }, elements.slice(2))];
}

export function overview() {
  const [context, totals] = [h("span", {}, "…"), h("div")];
  live(
    () => get("overview"),
    (/** @type {Overview} */ broker) => {
      patch(context, `${broker.node} · version ${broker.leveret_version}`);
      patch(totals, figures(broker));
    },
  );
  const top = [heading("Overview", context), totals, region(() => get("attention"), concerns)];
  return may("monitoring") ? [top, charts(), nodes()] : top;
}
