// The routing map: exchanges and queues as a tree that grows to the right, with one message's path lit.

import { h, svg } from "../lib/dom.js";
import { exchangeName, tableText } from "../lib/format.js";
import { at } from "../lib/router.js";
import { alternateOf } from "./exchanges.js";

const [BOX_WIDTH, BOX_HEIGHT, COLUMN_GAP, ROW_GAP, PORT_HEIGHT, BEND, MARGIN] = [170, 40, 200, 10, 20, 56, 4];
const [NAME_CHARACTERS, LABEL_CHARACTERS] = [22, 19];

/** @typedef {"" | "near" | "lit"} Light */
/** @typedef {{ name: string, kind: string, light: Light, inputs: Edge[], outputs: Edge[], column: number, y: number }} Box */
/** @typedef {{ from: Box, to: Box, labels: Set<string>, light: Light, alternate: boolean }} Edge */

class Graph {
  /** @type {Map<string, Box>} */
  boxes = new Map();

  /** @param {string} kind @param {string} name */
  box(kind, name) {
    const box = this.boxes.get(`${kind} ${name}`) ?? {
      name,
      kind,
      light: "",
      inputs: [],
      outputs: [],
      column: -1,
      y: 0,
    };
    this.boxes.set(`${kind} ${name}`, box);
    return box;
  }

  /** Bindings between the same two share an edge, which keeps the first one's light. @param {string} source @param {Box} to @param {string} label @param {Light} light */
  connect(source, to, label, light, alternate = false) {
    const from = this.box("exchange", source);
    let edge = to.inputs.find((it) => it.from === from && it.alternate === alternate);
    if (!edge) {
      edge = { from, to, labels: new Set(), light, alternate };
      from.outputs.push(edge);
      to.inputs.push(edge);
    }
    edge.labels.add(label);
    if (light === "lit") to.light = light;
  }

  /** @param {Binding} binding @param {Light} light */
  bind({ source, destination, destination_type: kind, routing_key: key, arguments: given }, light) {
    const headers = Object.fromEntries(Object.entries(given).filter(([name]) => name !== "x-match"));
    this.connect(source, this.box(kind, destination), key || tableText(headers, ", "), light);
  }

  /** @param {Step[]} steps */
  light(steps) {
    for (const step of steps) {
      const box = Object.assign(this.box("exchange", step.exchange), { light: "lit" });
      if (step.via === "alternate") this.connect(step.from ?? "", box, "if nothing matches", "lit", true);
      for (const binding of step.matched) this.bind(binding, "lit");
      for (const binding of step.nearest) this.bind(binding, "near");
    }
  }

  /** Each box goes one column right of the first that leads to it, and level with the middle of its own. Returns the height. */
  arrange() {
    let bottom = MARGIN;
    /** @param {Box} box @param {number} column */
    const place = (box, column) => {
      const top = bottom;
      box.column = column;
      const children = [...new Set(box.outputs.map(({ to }) => to))].filter((child) => child.column < 0);
      for (const child of children) child.column = column + 1;
      for (const child of children) place(child, column + 1);
      bottom = Math.max(bottom, top + heightOf(box) + ROW_GAP);
      box.y = (top + bottom - ROW_GAP) / 2;
    };
    const all = [...this.boxes.values()];
    // The explained exchange comes first. The last pass takes what only a cycle leads to.
    for (const box of [...all.filter((it, index) => !it.inputs.length || (!index && it.light)), ...all]) {
      if (box.column >= 0) continue;
      place(box, 0);
      bottom += ROW_GAP;
    }
    return bottom;
  }
}

/** @param {Box} box */
const heightOf = (box) => Math.max(BOX_HEIGHT, box.inputs.length * PORT_HEIGHT);
/** @param {string} text @param {number} length */
const clipped = (text, length) => ([...text].length > length ? `${[...text].slice(0, length - 1).join("")}…` : text);

/** @param {Edge} edge @param {(box: Box) => number} leftOf */
function drawEdge(edge, leftOf) {
  const { from, to, light, alternate } = edge;
  const [startX, endX] = [leftOf(from) + BOX_WIDTH, leftOf(to)];
  const ports = [...to.inputs].sort((a, b) => a.from.y - b.from.y);
  const endY = to.y + (ports.indexOf(edge) - (ports.length - 1) / 2) * PORT_HEIGHT;
  const turnX = endX - COLUMN_GAP + BEND;
  const d = `M${startX},${from.y} C${startX + BEND / 2},${from.y} ${turnX - BEND / 2},${endY} ${turnX},${endY} H${endX}`;
  const labels = [...edge.labels];
  const more = labels.length > 1 ? ` +${labels.length - 1}` : "";
  return svg(
    "g",
    { class: `edge ${light} ${alternate ? "alternate" : ""}` },
    svg("title", {}, labels.join("\n")),
    svg("path", { d }),
    svg("path", { class: "arrow", d: `M${endX},${endY} l-6,-3.5 v7z` }),
    svg("text", { x: endX - 12, y: endY - 5 }, clipped(labels[0], LABEL_CHARACTERS - more.length) + more),
  );
}

/** @param {string} vhost @param {Exchange[]} exchanges @param {Binding[]} bindings @param {Step[]} steps */
export function map(vhost, exchanges, bindings, steps) {
  const graph = new Graph();
  graph.light(steps);
  for (const binding of bindings) graph.bind(binding, "");
  for (const exchange of exchanges) {
    const alternate = alternateOf(exchange);
    if (alternate) graph.connect(exchange.name, graph.box("exchange", alternate), "if nothing matches", "", true);
  }
  if (!graph.boxes.size) return undefined;

  const [height, boxes] = [graph.arrange(), [...graph.boxes.values()]];
  // An edge that leads back into the first column needs room for its label.
  const indent = boxes.some((box) => !box.column && box.inputs.length) ? COLUMN_GAP - BEND / 2 : MARGIN;
  const leftOf = (/** @type {Box} */ box) => indent + box.column * (BOX_WIDTH + COLUMN_GAP);
  const types = new Map(exchanges.map(({ name, type }) => [name, `${type} exchange`]));
  const drawBox = (/** @type {Box} */ box) => {
    const [x, { name, kind, y }] = [leftOf(box), box];
    return svg(
      "a",
      { class: `box ${kind} ${box.light}`, href: `#/${(kind === "queue" ? at.queue : at.exchange)({ vhost, name })}` },
      svg("title", {}, exchangeName(name)),
      svg("rect", {
        x,
        y: y - heightOf(box) / 2,
        width: BOX_WIDTH,
        height: heightOf(box),
        rx: kind === "queue" ? 4 : 14,
      }),
      svg("text", { x: x + 12, y: y - 2 }, clipped(exchangeName(name), NAME_CHARACTERS)),
      svg("text", { x: x + 12, y: y + 12, class: "kind" }, (kind === "exchange" && types.get(name)) || kind),
    );
  };
  const edges = ["", "near", "lit"].map((light) =>
    boxes.flatMap((box) => box.inputs).filter((edge) => edge.light === light),
  );
  const width = Math.max(...boxes.map(leftOf)) + BOX_WIDTH + MARGIN;
  const attributes = {
    width,
    height,
    class: steps.length ? "map explained" : "map",
    role: "group",
    "aria-label": "Routing map",
  };
  return h(
    "div",
    { class: "scroll" },
    svg(
      "svg",
      attributes,
      edges.flat().map((edge) => drawEdge(edge, leftOf)),
      boxes.map(drawBox),
    ),
  );
}
