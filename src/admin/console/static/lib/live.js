// Keeping the open view fresh, and saying so when that fails.

import { h, patch } from "./dom.js";

const PAUSE_MS = 2000;
/** A slow answer lengthens the pause by this factor, so that a console never keeps a large broker busy. */
const PAUSE_PER_WAIT = 10;

/** @type {Map<() => Promise<void>, string>} Each refresher of the open view, and its last failure. */
const refreshers = new Map();

export const failures = h("div", { role: "alert" });

/** @param {unknown} error */
export function reasonOf(error) {
  return error instanceof Error ? error.message : String(error);
}

function showFailures() {
  const reasons = [...new Set(refreshers.values())].filter(Boolean);
  patch(
    failures,
    reasons.map((reason) => h("p", { class: "notice bad" }, reason)),
  );
}

/**
 * Loads and shows now, and then again and again while the view is open and can be seen.
 * @template T @param {() => Promise<T>} load @param {(data: T) => void} show
 * @returns {() => Promise<void>} Refreshes at once. An answer to an earlier request is then dropped.
 */
export function live(load, show, pause = PAUSE_MS) {
  let latest = 0;
  const refresh = async () => {
    const [turn, started] = [++latest, performance.now()];
    const isWanted = () => turn === latest && refreshers.has(refresh);
    try {
      const data = await load();
      if (!isWanted()) return;
      show(data);
      refreshers.set(refresh, "");
    } catch (error) {
      if (!isWanted()) return;
      refreshers.set(refresh, reasonOf(error));
    }
    showFailures();
    function again() {
      if (!isWanted()) return;
      if (document.hidden) setTimeout(again, pause);
      else refresh();
    }
    if (pause < Infinity) setTimeout(again, Math.max(pause, PAUSE_PER_WAIT * (performance.now() - started)));
  };
  refreshers.set(refresh, "");
  refresh();
  return refresh;
}

/** An element that keeps showing what is loaded. @template T @param {() => Promise<T>} load @param {(data: T) => import("./dom.js").Content} render */
export function region(load, render, pause = PAUSE_MS) {
  const element = h("div", { class: "stack" });
  live(load, (data) => patch(element, render(data)), pause);
  return element;
}

export function refreshAll() {
  for (const refresh of refreshers.keys()) refresh();
}

export function stopAll() {
  refreshers.clear();
  showFailures();
}
