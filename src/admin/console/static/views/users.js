// The list of users, and one user.

import { create, get, send } from "../lib/api.js";
import { ask, confirm, input } from "../lib/forms.js";
import { region } from "../lib/live.js";
import { at, go } from "../lib/router.js";
import { list, paged } from "../lib/table.js";
import { button, card, facts, flags, heading, muted, userLink } from "../lib/widgets.js";
import { permissionList } from "./permissions.js";

/** @param {User} it */
const tags = (it) => (it.tags.length ? flags(Object.fromEntries(it.tags.map((tag) => [tag, true]))) : muted("none"));
/** @param {User} it */
const password = (it) => (it.password_hash ? "set" : muted("none"));

/** @type {import("../lib/table.js").Column<User>[]} */
const COLUMNS = [
  { title: "Name", sort: "name", kind: "name", cell: (it) => userLink(it.name) },
  { title: "Tags", cell: tags },
  { title: "Password", cell: password },
];

/** @param {User} [old] */
function edit(old) {
  const secret = { type: "password", autocomplete: "new-password", required: !old, placeholder: old && "Unchanged" };
  const inputs = [
    input("Name", "name", { required: true, value: old?.name, readonly: Boolean(old) }),
    input("Password", "password", secret),
    input("Password again", "again", secret),
    input(
      "Tags",
      "tags",
      { value: old?.tags.join(", ") },
      "To use this console: management, policymaker, monitoring or administrator.",
    ),
  ];
  ask(old ? "Edit user" : "New user", "Save", inputs, async (values) => {
    const [name, typed] = [old?.name ?? values.text("name"), values.text("password")];
    if (typed !== values.text("again")) throw new Error("The two passwords differ.");
    const secrets = typed
      ? { password: typed }
      : { password_hash: old?.password_hash, hashing_algorithm: old?.hashing_algorithm };
    const body = { tags: values.words("tags"), ...secrets };
    await (old ? send("PUT", at.user(name), body) : create(at.user(name), body));
    return `Saved user ${name}`;
  });
}

export function users() {
  return [
    heading(
      "Users",
      "",
      button("New user", () => edit(), "primary"),
    ),
    list({ noun: "users", source: paged("users"), columns: COLUMNS, hint: "" }),
  ];
}

/** @param {string} name */
export function user(name) {
  const remove = () =>
    confirm("Delete", `user ${name}`, "The user can no longer log in, and loses all permissions.", async () => {
      await send("DELETE", at.user(name));
      go("/users");
      return `Deleted user ${name}`;
    });
  const details = (/** @type {User} */ it) =>
    card(
      "Details",
      facts([
        ["Tags", tags(it)],
        ["Password", password(it)],
      ]),
      button("Edit", () => edit(it)),
    );
  return [
    heading(name, "User", button("Delete", remove, "danger")),
    region(() => get(at.user(name)), details),
    permissionList(`${at.user(name)}/`, { user: name }),
  ];
}
