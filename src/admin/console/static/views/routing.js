// Where a message would go, and why: in words, and on the vhost's map.

import { get, names, path, send } from "../lib/api.js";
import { h, replace } from "../lib/dom.js";
import { count, counted, millis, parseTable } from "../lib/format.js";
import { form, input, lookup, submit, textarea, vhostInput } from "../lib/forms.js";
import { live } from "../lib/live.js";
import { at, parameter, remember } from "../lib/router.js";
import { badge, card, code, empty, exchangeLink, heading, muted, notice, pairs, queueLink } from "../lib/widgets.js";
import { destinationLink } from "./bindings.js";
import { map } from "./map.js";

/** More make a map that nobody can read. */
const MAX_BINDINGS = 150;
const MAX_NAMED_QUEUES = 12;

/** @param {Binding} binding @param {import("../lib/dom.js").Content} verdict */
function bindingLine(binding, verdict, { why = "", takesAll = false }) {
  const hasArguments = Object.keys(binding.arguments).length > 0;
  const key = takesAll ? muted("any key") : (binding.routing_key || !hasArguments) && code(binding.routing_key);
  const rule = [key, pairs(binding.arguments)];
  return h(
    "li",
    {},
    verdict,
    h("div", {}, rule, " → ", destinationLink(binding), why && h("p", { class: "why" }, why)),
  );
}

/** @param {string} vhost @param {Step} step */
function describeStep(vhost, step) {
  const { exchange: name, alternate_exchange: alternate, from } = step;
  const arrival = { publish: "published here", binding: `from ${from}`, alternate: `the alternate of ${from}` }[
    step.via
  ];
  const notes = [
    !step.matched.length && !name && "The default exchange routes to the queue that the key names, and there is none.",
    !step.matched.length &&
      name &&
      (step.bindings ? `None of its bindings matches; it has ${count(step.bindings)}.` : "It has no bindings."),
    step.delay !== null && `It holds the message back for ${millis(step.delay)}.`,
    step.deduplication_header && `It drops the message if it has seen its ${step.deduplication_header} before.`,
    alternate && !alternate.exists && `Its alternate exchange, ${alternate.name}, does not exist.`,
  ];
  const lines = [
    step.matched.map((binding) => bindingLine(binding, badge("match", "good"), { takesAll: step.type === "fanout" })),
    step.nearest.map((binding) =>
      bindingLine(binding, badge("near", "warn"), { why: binding.mismatches.map((it) => it.reason).join("; ") }),
    ),
  ];
  const title = h("h3", {}, exchangeLink({ vhost, name }), " ", muted(`${step.type}, ${arrival}`));
  return h(
    "li",
    {},
    title,
    notes.map((note) => note && h("p", {}, note)),
    h("ul", {}, lines),
  );
}

/** @param {string} vhost @param {Explanation} explanation */
function describe(vhost, { queues, steps, truncated }) {
  const reached = queues
    .slice(0, MAX_NAMED_QUEUES)
    .map((name, index) => [index ? ", " : ": ", queueLink({ vhost, name })]);
  const verdict = queues.length
    ? notice(
        "good",
        h("strong", {}, `Reaches ${counted(queues.length, "queue")}`),
        reached,
        queues.length > MAX_NAMED_QUEUES && ", …",
      )
    : notice("warn", h("strong", {}, "Reaches no queue"), ". It would be dropped, or returned if it is mandatory.");
  const list = h(
    "ol",
    { class: "steps" },
    steps.map((step) => describeStep(vhost, step)),
  );
  return h(
    "section",
    { class: "card stack", "aria-label": "Explanation" },
    verdict,
    list,
    truncated && muted("Further steps and bindings are left out."),
  );
}

/** @param {string} vhost @returns {Promise<Explanation | undefined>} */
async function explain(vhost) {
  if (!parameter("exchange")) return undefined;
  const message = { routing_key: parameter("key"), properties: { headers: parseTable(parameter("headers")) } };
  return send("POST", `${at.exchange({ vhost, name: parameter("exchange") })}/explain`, message);
}

/** @param {string} vhost */
async function topology(vhost) {
  /** @type {[Page<Exchange>, Page<Binding>]} */
  const [exchanges, last] = await Promise.all([
    get(path`exchanges/${vhost}`, { page: 1, page_size: 500 }),
    // The list starts with the default exchange's binding to each queue, which the map leaves out.
    get(path`bindings/${vhost}`, { page: 1, page_size: MAX_BINDINGS + 1, sort_reverse: true }),
  ]);
  const bindings = last.items.filter((binding) => binding.source);
  return {
    exchanges: exchanges.items,
    bindings: bindings.slice(0, MAX_BINDINGS).reverse(),
    isPartial: bindings.length > MAX_BINDINGS,
  };
}

export function routing() {
  const result = h("div", { class: "stack" });
  const vhostField = vhostInput();

  async function load() {
    const vhost = parameter("vhost") || (await names("vhosts", "", 1))[0] || "/";
    const control = vhostField.querySelector("input");
    if (control) control.defaultValue = vhost;
    replace(result);
    const [explanation, known] = await Promise.all([explain(vhost), topology(vhost)]);
    return { vhost, explanation, ...known };
  }

  const refresh = live(
    load,
    ({ vhost, explanation, exchanges, bindings, isPartial }) => {
      const drawing = map(vhost, exchanges, bindings, explanation?.steps ?? []);
      const partial =
        isPartial && h("p", { class: "muted" }, `Shows ${MAX_BINDINGS} of the bindings, beside any explained path.`);
      const nothing = empty(
        "No bindings",
        "In this vhost, only the default exchange routes: to the queue that the key names.",
      );
      replace(
        result,
        explanation && describe(vhost, explanation),
        card(`Map of vhost ${vhost}`, partial, drawing ?? nothing),
      );
    },
    Infinity,
  );

  const exchange = { value: parameter("exchange"), required: false, placeholder: "(default)" };
  const inputs = [
    vhostField,
    lookup("Exchange", "exchange", (values) => path`exchanges/${values.text("vhost")}`, exchange),
    input("Routing key", "key", { value: parameter("key") }),
    textarea("Headers", "headers", { rows: 1, placeholder: "name = value" }, parameter("headers")),
  ];
  const question = form(inputs, submit("Explain"), (values) => {
    const [vhost, name, key, headers] = ["vhost", "exchange", "key", "headers"].map((field) => values.text(field));
    remember({ vhost, exchange: name || (key && "amq.default"), key, headers });
    return refresh();
  });
  return [
    heading("Routing", "See where a message would go, and why. Nothing is published."),
    h("section", { class: "card question" }, question),
    result,
  ];
}
