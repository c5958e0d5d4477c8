// Tables. The broker searches, sorts and cuts long lists, so a browser never holds more than one page of them.

import { get, names } from "./api.js";
import { h, patch } from "./dom.js";
import { count, perSecond, rate } from "./format.js";
import { live } from "./live.js";
import { go, parameter, remember, varied } from "./router.js";
import { empty, muted } from "./widgets.js";

const PAGE_SIZE = 50;
const TYPING_PAUSE_MS = 200;

/** @typedef {import("./dom.js").Content} Content */
/** @typedef {{ page: number, name: string, sort: string, sort_reverse: boolean }} Selection */
/** @template Row @typedef {(selection: Selection) => Promise<Page<Row>>} Source */
/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => Content} cell
 * @property {string} [sort] The path of the field to sort by.
 * @property {"name" | "number" | "buttons" | "minor"} [kind] A narrow screen leaves out what is minor.
 */

/** @template Row @param {string} title @param {keyof Row & string} field @returns {Column<Row>} */
export function textColumn(title, field) {
  return { title, sort: field, cell: (row) => String(row[field]) };
}

/** @template Row @param {string} title @param {keyof Row & string} field @returns {Column<Row>} */
export function numberColumn(title, field, format = count) {
  return { title, sort: field, kind: "number", cell: (row) => figure(Number(row[field] ?? 0), format) };
}

/** @param {string} title @param {string} statistic @returns {Column<{ message_stats?: Stats }>} */
export function rateColumn(title, statistic) {
  const sort = `message_stats.${statistic}_details.rate`;
  return { title, sort, kind: "number", cell: (row) => figure(rate(row, statistic), perSecond) };
}

/** Zeros are faint, so that the eye finds what moves. @param {number} number @param {import("./format.js").Format} format */
function figure(number, format) {
  return number ? format(number) : h("span", { class: "faint" }, format(0));
}

/** @template Row @param {Column<Row>[]} columns @param {Row[]} rows @param {(column: Column<Row>) => Node} head */
export function grid(columns, rows, head = ({ title, kind }) => h("th", { class: kind }, title)) {
  const line = (/** @type {Row} */ row) =>
    h(
      "tr",
      {},
      columns.map(({ cell, kind }) => h("td", { class: kind }, cell(row))),
    );
  const table = h("table", {}, h("thead", {}, h("tr", {}, columns.map(head))), h("tbody", {}, rows.map(line)));
  return h("div", { class: "scroll" }, table);
}

/** @template Row @param {string} resource @returns {Source<Row>} */
export function paged(resource) {
  const load = (/** @type {Selection} */ selection) => get(resource, { ...selection, page_size: PAGE_SIZE });
  return (selection) =>
    load(selection).catch((error) =>
      error.code === "page_out_of_range" ? load({ ...selection, page: 1 }) : Promise.reject(error),
    );
}

/**
 * For a short list that the broker cannot search. Any field matches.
 * @template {object} Row @param {() => Promise<Row[]>} load @returns {Source<Row>}
 */
export function whole(load) {
  return async ({ page, name, sort, sort_reverse }) => {
    const all = await load();
    const rows = all.filter((row) => JSON.stringify(Object.values(row)).toLowerCase().includes(name.toLowerCase()));
    const key = (/** @type {Row} */ row) => String(sort.split(".").reduce((it, step) => it?.[step], Object(row)) ?? "");
    if (sort) rows.sort((a, b) => key(a).localeCompare(key(b), "en", { numeric: true }) * (sort_reverse ? -1 : 1));
    const items = rows.slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE);
    return {
      items,
      page,
      page_count: Math.ceil(rows.length / PAGE_SIZE),
      filtered_count: rows.length,
      total_count: all.length,
    };
  };
}

/** Narrows the open view to one vhost. */
export function vhostFilter() {
  const chosen = parameter("vhost");
  const select = h("select", { "aria-label": "Vhost" });
  select.onchange = () => go(varied({ vhost: select.value, page: "" }));
  const option = (/** @type {string} */ name) =>
    h("option", { value: name, selected: name === chosen }, name || "All vhosts");
  live(
    () => names("vhosts", "", 500),
    (all) => patch(select, [...new Set(["", ...all, chosen])].map(option)),
    Infinity,
  );
  return select;
}

/** @param {string} label @param {boolean} disabled @param {() => void} turn */
export function pageButton(label, disabled, turn) {
  return h("button", { type: "button", disabled, onclick: turn }, label);
}

/**
 * A live table whose search, order and page stand in the address.
 * @template Row
 * @param {object} options
 * @param {string} options.noun In the plural.
 * @param {Source<Row>} options.source
 * @param {Column<Row>[]} options.columns
 * @param {string} options.hint What an empty list says.
 * @param {string} [options.searchBy]
 * @param {Content} [options.tools]
 */
export function list({ noun, source, columns, hint, searchBy = "name", tools }) {
  const body = h("div", {}, h("p", { class: "empty loading muted" }, "Loading…"));
  const selection = () => ({
    page: Math.max(1, parseInt(parameter("page")) || 1),
    name: parameter("search"),
    sort: parameter("sort"),
    sort_reverse: parameter("order") === "down",
  });
  const refresh = live(() => source(selection()), show);

  /** @param {import("./api.js").Query} changes */
  function choose(changes) {
    remember({ page: "", ...changes });
    refresh();
  }

  /** @param {Column<Row>} column */
  function head({ title, sort, kind }) {
    const now = selection();
    const isSorted = sort === now.sort;
    const down = isSorted ? !now.sort_reverse : kind === "number";
    const label = sort ? h("button", { onclick: () => choose({ sort, order: down && "down" }) }, title) : title;
    return h("th", { class: kind, "aria-sort": isSorted && (now.sort_reverse ? "descending" : "ascending") }, label);
  }

  /** @param {Page<Row>} page */
  function show({ items, page, page_count, filtered_count, total_count }) {
    if (!items.length && page > 1) return choose({});
    if (!items.length) {
      const missed = empty(`No ${noun} match`, `Searched ${count(total_count)} by ${searchBy}.`);
      return patch(body, total_count ? missed : empty(`No ${noun}`, hint));
    }
    const first = (page - 1) * PAGE_SIZE;
    const range = muted(`${count(first + 1)}–${count(first + items.length)} of ${count(filtered_count)}`);
    const turns = page_count > 1 && [
      pageButton("Previous", page === 1, () => choose({ page: page - 1 })),
      pageButton("Next", page >= page_count, () => choose({ page: page + 1 })),
    ];
    patch(body, grid(columns, items, head), h("footer", { class: "pager" }, range, turns));
  }

  let typing = 0;
  const search = h("input", {
    type: "search",
    value: parameter("search"),
    placeholder: `Search ${noun} by ${searchBy}`,
    "aria-label": `Search ${noun}`,
  });
  search.oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(() => search.isConnected && choose({ search: search.value }), TYPING_PAUSE_MS);
  };
  return h("section", { class: "card flush" }, h("div", { class: "toolbar" }, search, tools), body);
}
