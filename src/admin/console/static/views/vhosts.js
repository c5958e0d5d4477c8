// The list of vhosts, and one vhost.

import { create, get, may, path, send } from "../lib/api.js";
import { count, perSecond, rate } from "../lib/format.js";
import { ask, confirm, input, row, select } from "../lib/forms.js";
import { region } from "../lib/live.js";
import { at, go } from "../lib/router.js";
import { list, numberColumn, paged, rateColumn, textColumn } from "../lib/table.js";
import { button, card, columns, facts, heading, link, tiles } from "../lib/widgets.js";
import { permissionList } from "./permissions.js";

const LIMITS = Object.entries({ "max-connections": "Most connections", "max-queues": "Most queues" });

/** @type {import("../lib/table.js").Column<Vhost>[]} */
const COLUMNS = [
  {
    title: "Name",
    sort: "name",
    kind: "name",
    cell: ({ name }) => link(may("administrator") ? at.vhost(name) : path`queues?vhost=${name}`, name),
  },
  textColumn("Description", "description"),
  textColumn("Queue type", "default_queue_type"),
  numberColumn("Ready", "messages_ready"),
  numberColumn("Unacked", "messages_unacknowledged"),
  rateColumn("In", "publish"),
  rateColumn("Out", "deliver_get"),
];

/** @param {Vhost} [old] */
function edit(old) {
  const inputs = [
    input("Name", "name", { required: true, value: old?.name, readonly: Boolean(old) }),
    input("Description", "description", { value: old?.description }),
    row(
      input("Tags", "tags", { value: old?.tags.join(", ") }),
      select("Default queue type", "type", ["classic", "quorum", "stream"], old?.default_queue_type),
    ),
  ];
  ask(old ? "Edit vhost" : "New vhost", "Save", inputs, async (values) => {
    const name = old?.name ?? values.text("name");
    const body = {
      description: values.text("description"),
      tags: values.words("tags"),
      default_queue_type: values.text("type"),
    };
    await (old ? send("PUT", at.vhost(name), body) : create(at.vhost(name), body));
    return `Saved vhost ${name}`;
  });
}

/** @param {string} name @param {Record<string, number | undefined>} old */
function editLimits(name, old) {
  const inputs = LIMITS.map(([limit, label]) =>
    input(label, limit, { type: "number", min: 0, value: old[limit], placeholder: "Unlimited" }),
  );
  ask(`Limits of ${name}`, "Save", row(inputs), async (values) => {
    for (const [limit] of LIMITS) {
      const [resource, value] = [path`vhost-limits/${name}/${limit}`, values.number(limit)];
      if (value !== old[limit])
        await (value === undefined ? send("DELETE", resource) : send("PUT", resource, { value }));
    }
    return `Saved the limits of ${name}`;
  });
}

export function vhosts() {
  return [
    heading("Vhosts", "", may("administrator") && button("New vhost", () => edit(), "primary")),
    list({ noun: "vhosts", source: paged("vhosts"), columns: COLUMNS, hint: "You have no permissions in any vhost." }),
  ];
}

/** @param {[Vhost, { value: Record<string, number | undefined> }[]]} answers */
function details([it, [limited]]) {
  const limits = limited?.value ?? {};
  const about = facts([
    ["Description", it.description],
    ["Tags", it.tags.join(", ")],
    ["Default queue type", it.default_queue_type],
  ]);
  const bounds = facts(LIMITS.map(([limit, label]) => [label, limits[limit] ?? "unlimited"]));
  return [
    tiles([
      ["Ready", count(it.messages_ready), path`queues?vhost=${it.name}`],
      ["Unacked", count(it.messages_unacknowledged)],
      ["In", perSecond(rate(it, "publish"))],
      ["Out", perSecond(rate(it, "deliver_get"))],
    ]),
    columns(
      card(
        "Details",
        about,
        button("Edit", () => edit(it)),
      ),
      card(
        "Limits",
        bounds,
        button("Set limits", () => editLimits(it.name, limits)),
      ),
    ),
  ];
}

/** @param {string} name */
export function vhost(name) {
  const remove = () =>
    confirm(
      "Delete",
      `vhost ${name}`,
      "All of its queues, messages, exchanges, policies and permissions are lost for good.",
      async () => {
        await send("DELETE", at.vhost(name));
        go("/vhosts");
        return `Deleted vhost ${name}`;
      },
    );
  return [
    heading(name, "Vhost", button("Delete", remove, "danger")),
    region(() => Promise.all([get(at.vhost(name)), get(path`vhost-limits/${name}`)]), details),
    permissionList(`${at.vhost(name)}/`, { vhost: name }),
  ];
}
