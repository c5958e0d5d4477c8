// Forms, the dialogs that hold them, and word of what they did.

import { names } from "./api.js";
import { h, patch, replace } from "./dom.js";
import { parseTable, tableText } from "./format.js";
import { reasonOf, refreshAll } from "./live.js";
import { parameter } from "./router.js";
import { button, notice } from "./widgets.js";

const TOAST_MS = 5000;

/** @typedef {import("./dom.js").Content} Content */
/** @typedef {import("./dom.js").Attributes} Attributes */

export class Values {
  /** @param {HTMLFormElement} form */
  constructor(form) {
    this.data = new FormData(form);
  }

  /** @param {string} name */
  text(name) {
    return String(this.data.get(name) ?? "");
  }

  /** @param {string} name */
  flag(name) {
    return this.data.has(name);
  }

  /** @param {string} name */
  number(name) {
    return this.text(name) ? Number(this.text(name)) : undefined;
  }

  /** @param {string} name */
  table(name) {
    return parseTable(this.text(name));
  }

  /** Those between commas. @param {string} name */
  words(name) {
    return this.text(name)
      .split(",")
      .map((word) => word.trim())
      .filter(Boolean);
  }
}

let serial = 0;

/** @param {string} label @param {HTMLElement} control @param {Content[]} below */
function field(label, control, ...below) {
  control.id = `field-${++serial}`;
  return h("div", { class: "field" }, h("label", { for: control.id }, label), control, ...below);
}

/** @param {string} text */
const help = (text) => text && h("small", {}, text);

/** @param {string} label @param {string} name @param {Attributes} attributes */
export function input(label, name, attributes = {}, hint = "") {
  return field(label, h("input", { name, autocomplete: "off", spellcheck: "false", ...attributes }), help(hint));
}

/** @param {string} label @param {string} name @param {string[] | Record<string, string>} options Values, or their labels. */
export function select(label, name, options, chosen = "") {
  const entries = Array.isArray(options) ? options.map((value) => [value, value]) : Object.entries(options);
  return field(
    label,
    h(
      "select",
      { name },
      entries.map(([value, text]) => h("option", { value, selected: value === chosen }, text)),
    ),
  );
}

/** @param {string} label @param {string} name */
export function checkbox(label, name, checked = false) {
  return h("label", { class: "check" }, h("input", { type: "checkbox", name, checked }), label);
}

/** @param {string} label @param {string} name @param {Attributes} attributes */
export function textarea(label, name, attributes = {}, value = "") {
  return field(label, Object.assign(h("textarea", { name, spellcheck: "false", ...attributes }), { value }));
}

/** Lines of `name = value`, with a button for each common name. @param {string} label @param {string} name @param {string[]} common @param {Table} table */
export function tableInput(label, name, common = [], table = {}) {
  const area = h("textarea", { name, rows: 3, spellcheck: "false", placeholder: "name = value" });
  area.value = tableText(table);
  const add = (/** @type {string} */ key) => {
    area.value = `${area.value.trim()}\n${key} = `.trimStart();
    area.focus();
  };
  const chips =
    common.length > 0 &&
    h(
      "div",
      { class: "chips" },
      common.map((key) => button(key, () => add(key))),
    );
  return field(label, area, help('One to a line. 5, true and [1, 2] are read as JSON; "5" is a string.'), chips);
}

/**
 * A name, with suggestions from a list that may be far too long to load.
 * @param {string} label @param {string} name @param {(values: Values) => string} resource @param {Attributes} attributes
 */
export function lookup(label, name, resource, attributes = {}) {
  const options = h("datalist", { id: `options-${++serial}` });
  const control = h("input", {
    name,
    list: options.id,
    autocomplete: "off",
    spellcheck: "false",
    required: true,
    ...attributes,
  });
  control.onfocus = control.oninput = async () => {
    const typed = control.value;
    // Suggestions are a convenience: what is wrong is said when the form is sent.
    const found = control.form ? await names(resource(new Values(control.form)), typed).catch(() => []) : [];
    if (typed === control.value)
      patch(
        options,
        found.filter(Boolean).map((value) => h("option", { value })),
      );
  };
  return field(label, control, options);
}

export function vhostInput(value = parameter("vhost") || "/", readonly = false) {
  return lookup("Vhost", "vhost", () => "vhosts", { value, readonly });
}

/** @param {Content[]} fields */
export const row = (...fields) => h("div", { class: "row" }, ...fields);

/** @param {string} label */
export const submit = (label, kind = "primary") => h("button", { class: kind }, label);

/** Shows why `action` failed, and keeps what was typed. @param {Content} fields @param {Content} buttons @param {(values: Values) => unknown} action */
export function form(fields, buttons, action) {
  const failure = h("div", { role: "alert" });
  const element = h("form", {}, fields, failure, h("div", { class: "actions" }, buttons));
  element.onsubmit = async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    replace(failure);
    try {
      await action(new Values(element));
    } catch (error) {
      replace(failure, notice("bad", reasonOf(error)));
    }
    element.ariaBusy = null;
  };
  return element;
}

export const toasts = h("div", { class: "toasts", role: "status" });

/** @param {string} text */
export function toast(text) {
  const element = toasts.appendChild(h("p", {}, text));
  setTimeout(() => element.remove(), TOAST_MS);
}

/** @param {string} title @param {(close: () => void) => Content} content */
export function dialog(title, content) {
  const element = h("dialog", { "aria-label": title });
  element.onclose = () => element.remove();
  replace(
    element,
    h("h2", {}, title),
    content(() => element.close()),
  );
  document.body.append(element);
  element.showModal();
}

/**
 * A form in a dialog, which closes once `action` has succeeded. What that returns is announced.
 * @param {string} title @param {string} verb @param {Content} fields @param {(values: Values) => Promise<string>} action
 */
export function ask(title, verb, fields, action, kind = "primary") {
  dialog(title, (close) =>
    form(fields, [button("Cancel", close), submit(verb, kind)], async (values) => {
      toast(await action(values));
      close();
      refreshAll();
    }),
  );
}

/** Asks before what cannot be undone. The focus starts on Cancel. @param {string} verb @param {string} subject @param {string} consequence @param {() => Promise<string>} action */
export function confirm(verb, subject, consequence, action) {
  ask(`${verb} ${subject}?`, verb, h("p", {}, consequence), action, "primary danger");
}
