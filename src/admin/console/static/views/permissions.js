// What each user may do in each vhost. A permission that names an exchange is a topic permission.

import { get, path, send } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { ask, confirm, input, lookup, row, vhostInput } from "../lib/forms.js";
import { list, textColumn, whole } from "../lib/table.js";
import { button, code, heading, muted, userLink } from "../lib/widgets.js";

/** @param {Partial<Permission>} given With `exchange`, even an empty one, it is a topic permission. */
function edit(given) {
  const [isTopic, readonly] = [given.exchange !== undefined, given.read !== undefined];
  const rights = /** @type {("configure" | "write" | "read")[]} */ (
    isTopic ? ["write", "read"] : ["configure", "write", "read"]
  );
  const inputs = [
    row(
      lookup("User", "user", () => "users", { value: given.user, readonly }),
      vhostInput(given.vhost, readonly),
    ),
    isTopic &&
      lookup("Exchange", "exchange", (values) => path`exchanges/${values.text("vhost")}`, {
        value: given.exchange,
        readonly,
      }),
    row(rights.map((right) => input(right[0].toUpperCase() + right.slice(1), right, { value: given[right] ?? ".*" }))),
    h(
      "small",
      {},
      `Regular expressions over ${isTopic ? "routing keys" : "the names of queues and exchanges"}. An empty one allows nothing.`,
    ),
  ];
  ask(isTopic ? "Topic permission" : "Permission", "Save", inputs, async (values) => {
    const [user, vhost] = [values.text("user"), values.text("vhost")];
    const body = Object.fromEntries(
      [...rights, ...(isTopic ? ["exchange"] : [])].map((name) => [name, values.text(name)]),
    );
    await send("PUT", path`${isTopic ? "topic-permissions" : "permissions"}/${vhost}/${user}`, body);
    return `Saved the permission of ${user} in ${vhost}`;
  });
}

/** @param {Permission} permission */
function remove({ user, vhost, exchange }) {
  const [resource, consequence] =
    exchange === undefined
      ? [path`permissions/${vhost}/${user}`, "The user loses all access to the vhost."]
      : [
          path`topic-permissions/${vhost}/${user}/${exchange}`,
          `The user may then use any routing key with ${exchange}.`,
        ];
  confirm("Remove", `the permission of ${user} in ${vhost}`, consequence, async () => {
    await send("DELETE", resource);
    return "Removed the permission";
  });
}

/** @param {string | undefined} pattern */
const rule = (pattern) => pattern !== undefined && (pattern ? code(pattern) : muted("nothing"));

/** @type {import("../lib/table.js").Column<Permission>[]} */
const COLUMNS = [
  { title: "User", sort: "user", kind: "name", cell: (it) => userLink(it.user) },
  textColumn("Vhost", "vhost"),
  {
    title: "Applies to",
    sort: "exchange",
    cell: (it) => (it.exchange === undefined ? "names" : `routing keys of ${it.exchange}`),
  },
  { title: "Configure", cell: (it) => rule(it.configure) },
  { title: "Write", cell: (it) => rule(it.write) },
  { title: "Read", cell: (it) => rule(it.read) },
  {
    title: "",
    kind: "buttons",
    cell: (it) => [button("Edit", () => edit(it), "quiet"), button("Remove", () => remove(it), "quiet")],
  },
];

/** @param {string} prefix Of the resource: a user's, a vhost's, or none. @param {Partial<Permission>} given */
export function permissionList(prefix, given) {
  const source = whole(async () =>
    (await Promise.all([get(`${prefix}permissions`), get(`${prefix}topic-permissions`)])).flat(),
  );
  const tools = [
    button("New topic permission", () => edit({ ...given, exchange: "" })),
    button("New permission", () => edit(given)),
  ];
  return list({
    noun: "permissions",
    source,
    columns: COLUMNS,
    hint: "A user needs a permission to enter a vhost.",
    searchBy: "user or vhost",
    tools,
  });
}

export function permissions() {
  return [heading("Permissions", ""), permissionList("", {})];
}
