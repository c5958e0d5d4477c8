// A message's body, as JSON, as text or as bytes.

import { h, replace } from "../lib/dom.js";
import { bytes, count } from "../lib/format.js";
import { muted } from "../lib/widgets.js";

const MAX_DUMP_BYTES = 4096;
const MAX_INDENT = 32;
const JSON_TOKEN = /"(?:[^"\\]|\\.)*"|\[\s*\]|\{\s*\}|[{}[\],:]|[^\s{}[\],:"]+/g;

/** @param {string} text */
function isJson(text) {
  try {
    return typeof JSON.parse(text) === "object";
  } catch {
    return false;
  }
}

/** Indents the text itself: parsing it would round long numbers and reorder keys. @param {string} text */
function json(text) {
  const tokens = text.match(JSON_TOKEN) ?? [];
  let depth = 0;
  const newline = (/** @type {number} */ change) => `\n${"  ".repeat(Math.min((depth += change), MAX_INDENT))}`;
  return tokens.map((token, index) => {
    if (token === "{" || token === "[") return token + newline(1);
    if (token === "}" || token === "]") return newline(-1) + token;
    if (token === ",") return token + newline(0);
    if (token === ":") return ": ";
    return h("span", { class: tokens[index + 1] === ":" ? "key" : token[0] === '"' ? "string" : "literal" }, token);
  });
}

/** @param {Message} message */
function bytesOf({ payload, payload_encoding: encoding }) {
  return encoding === "base64"
    ? Uint8Array.from(atob(payload), (it) => it.charCodeAt(0))
    : new TextEncoder().encode(payload);
}

/** @param {Uint8Array} data */
function dump(data) {
  const hex = (/** @type {number} */ number, digits = 2) => number.toString(16).padStart(digits, "0");
  const lines = Array.from({ length: Math.ceil(Math.min(data.length, MAX_DUMP_BYTES) / 16) }, (_, index) => {
    const line = [...data.subarray(index * 16, index * 16 + 16)];
    const text = line.map((byte) => (byte >= 32 && byte < 127 ? String.fromCharCode(byte) : ".")).join("");
    return [
      muted(hex(index * 16, 4)),
      `  ${line
        .map((byte) => hex(byte))
        .join(" ")
        .padEnd(47)}  `,
      muted(text),
      "\n",
    ];
  });
  return [...lines.flat(), data.length > MAX_DUMP_BYTES && muted(`… the first ${count(MAX_DUMP_BYTES)} bytes`)];
}

/** @param {Message} message */
export function body(message) {
  if (!message.payload_bytes) return muted("The body is empty.");
  const [data, isText] = [bytesOf(message), message.payload_encoding === "string"];
  /** @type {Record<string, () => import("../lib/dom.js").Content>} */
  const forms = {
    ...(isText && isJson(message.payload) && { JSON: () => json(message.payload) }),
    ...(isText && { Text: () => message.payload }),
    Bytes: () => dump(data),
  };
  const view = h("pre", { tabindex: 0, "aria-label": "Body" });
  const switches = Object.keys(forms).map((name) => h("button", { onclick: () => choose(name) }, name));
  /** @param {string} name */
  function choose(name) {
    for (const it of switches) it.ariaPressed = String(it.textContent === name);
    view.className = name.toLowerCase();
    replace(view, forms[name]());
  }
  choose(Object.keys(forms)[0]);
  const size = data.length < message.payload_bytes ? `The first ${bytes(data.length)} of ` : "";
  return [h("div", { class: "switch" }, switches, muted(size, bytes(message.payload_bytes))), view];
}
