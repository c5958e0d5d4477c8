// Policies, and operator policies, which only an administrator changes.

import { create, may, path, send } from "../lib/api.js";
import { ask, confirm, input, row, select, tableInput, vhostInput } from "../lib/forms.js";
import { inVhost } from "../lib/router.js";
import { list, numberColumn, paged, textColumn, vhostFilter } from "../lib/table.js";
import { button, card, code, facts, fields, heading, link, muted, pairs, tabs } from "../lib/widgets.js";

const TARGETS = ["queues", "classic_queues", "quorum_queues", "streams", "exchanges", "all"];
const LIMITS = ["message-ttl", "expires", "max-length", "max-length-bytes", "delivery-limit"];

const ORDINARY = {
  resource: "policies",
  noun: "policy",
  tag: "policymaker",
  keys: [...LIMITS, "overflow", "dead-letter-exchange", "dead-letter-routing-key", "alternate-exchange"],
  hint: "A policy gives settings to every queue or exchange whose name matches a pattern.",
};
const OPERATOR = {
  resource: "operator-policies",
  noun: "operator policy",
  tag: "administrator",
  keys: LIMITS,
  hint: "An operator policy sets limits that neither a policy nor a client can raise.",
};

/** @param {typeof ORDINARY} kind @param {Policy} [old] */
function edit(kind, old) {
  const inputs = [
    row(
      input("Name", "name", { required: true, value: old?.name, readonly: Boolean(old) }),
      vhostInput(old?.vhost, Boolean(old)),
    ),
    input(
      "Pattern",
      "pattern",
      { value: old?.pattern, placeholder: "^orders\\." },
      "A regular expression over names. An empty one matches all.",
    ),
    row(
      select("Applies to", "target", TARGETS, old?.["apply-to"]),
      input("Priority", "priority", { type: "number", value: old?.priority ?? 0 }),
    ),
    tableInput("Definition", "definition", kind.keys, old?.definition),
  ];
  ask(`${old ? "Edit" : "New"} ${kind.noun}`, "Save", inputs, async (values) => {
    const name = old?.name ?? values.text("name");
    const resource = path`${kind.resource}/${values.text("vhost")}/${name}`;
    const body = {
      pattern: values.text("pattern"),
      "apply-to": values.text("target"),
      priority: values.number("priority"),
      definition: values.table("definition"),
    };
    await (old ? send("PUT", resource, body) : create(resource, body));
    return `Saved ${kind.noun} ${name}`;
  });
}

/** @param {typeof ORDINARY} kind @param {Policy} policy */
function remove(kind, { vhost, name }) {
  confirm("Delete", `${kind.noun} ${name}`, "What it applies to loses its settings at once.", async () => {
    await send("DELETE", path`${kind.resource}/${vhost}/${name}`);
    return `Deleted ${kind.noun} ${name}`;
  });
}

/** @param {typeof ORDINARY} kind */
function policyList(kind) {
  const buttons = (/** @type {Policy} */ it) => [
    button("Edit", () => edit(kind, it), "quiet"),
    button("Delete", () => remove(kind, it), "quiet"),
  ];
  /** @type {import("../lib/table.js").Column<Policy>[]} */
  const columns = [
    { title: "Name", sort: "name", kind: "name", cell: (it) => it.name },
    textColumn("Vhost", "vhost"),
    { title: "Pattern", sort: "pattern", cell: (it) => code(it.pattern) },
    textColumn("Applies to", "apply-to"),
    { title: "Definition", cell: (it) => pairs(it.definition) },
    numberColumn("Priority", "priority"),
    { title: "", kind: "buttons", cell: (it) => may(kind.tag) && buttons(it) },
  ];
  const tools = [vhostFilter(), may(kind.tag) && button(`New ${kind.noun}`, () => edit(kind), "primary")];
  return list({
    noun: kind.resource.replace("-", " "),
    source: paged(inVhost(kind.resource)),
    columns,
    hint: kind.hint,
    tools,
  });
}

/** @param {string} [part] */
export function policies(part) {
  return [
    heading("Policies", ""),
    tabs("policies", part, { Policies: () => policyList(ORDINARY), Operator: () => policyList(OPERATOR) }),
  ];
}

/** What policies give a queue or an exchange. @param {Declared & { operator_policy?: string | null }} thing */
export function policyCard({ vhost, policy, operator_policy: operator, effective_policy_definition: definition = {} }) {
  if (!policy && !operator) return card("Policy", muted("None"));
  const names = facts([
    ["Policy", policy && link(path`policies?vhost=${vhost}&search=${policy}`, policy)],
    ["Operator policy", operator && link(path`policies/operator?vhost=${vhost}&search=${operator}`, operator)],
  ]);
  return card("Policy", names, fields(definition));
}
