// Sending dead letters back to the queues in which they died.

import { get, send } from "../lib/api.js";
import { h, replace } from "../lib/dom.js";
import { count, counted } from "../lib/format.js";
import { dialog, form, input, row, select, submit } from "../lib/forms.js";
import { refreshAll } from "../lib/live.js";
import { at } from "../lib/router.js";
import { button, muted, notice } from "../lib/widgets.js";

const POLL_MS = 300;
const REASONS = {
  "": "Any",
  rejected: "rejected",
  expired: "expired",
  maxlen: "maxlen",
  delivery_limit: "delivery_limit",
};

/** @param {Replay} run */
export function progress({ total, examined, replayed }) {
  const bar = h("progress", { max: total, value: examined, "aria-label": "Replay" });
  return h(
    "span",
    { class: "progress" },
    bar,
    muted(`${count(replayed)} replayed, ${count(examined)} of ${count(total)} examined`),
  );
}

/** @param {Replay | undefined} run */
export function replayNotice(run) {
  return run && notice("", "Replaying dead letters", progress(run));
}

/** @param {Replay} run */
function report({ examined, replayed, gone, full, forbidden }) {
  const stayed = Object.entries({
    "their queue is gone": gone,
    "their queue is full": full,
    "you may not write to their queue": forbidden,
    "they died for another reason, or not on this broker": examined - replayed - gone - full - forbidden,
  });
  const lines = stayed
    .filter(([, number]) => number > 0)
    .map(([why, number]) => h("p", {}, `${count(number)} stayed: ${why}.`));
  return notice(
    lines.length || !replayed ? "warn" : "good",
    h("p", {}, `Replayed ${counted(replayed, "message")}.`),
    lines,
  );
}

/** @param {Named} queue */
export function replay(queue) {
  const outcome = h("div", { role: "status" });
  const inputs = [
    h(
      "p",
      {},
      "Each dead letter goes back to the queue in which it last died, and leaves this one once its copy is safe. A run goes on if you close this.",
    ),
    row(
      input("How many", "count", { type: "number", min: 1, placeholder: "All" }),
      select("Reason", "reason", REASONS),
    ),
    outcome,
  ];
  /** @param {import("../lib/forms.js").Values} values */
  async function action(values) {
    replace(outcome);
    /** @type {Promise<Replay>} */
    const run = send("POST", `${at.queue(queue)}/replay`, {
      count: values.number("count"),
      reason: values.text("reason") || undefined,
    });
    const pause = () => new Promise((resume) => setTimeout(resume, POLL_MS));
    try {
      while (outcome.isConnected && !(await Promise.race([run, pause()]))) {
        /** @type {Queue} */
        const now = await get(at.queue(queue), { columns: "replay" });
        replace(outcome, replayNotice(now.replay));
      }
    } finally {
      replace(outcome);
    }
    replace(outcome, report(await run));
    refreshAll();
  }
  dialog(`Replay dead letters from ${queue.name}`, (close) =>
    form(inputs, [button("Close", close), submit("Replay")], action),
  );
}
