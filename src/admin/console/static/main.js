// Opens the view that the address names.

import { session } from "./lib/api.js";
import { replace } from "./lib/dom.js";
import { reasonOf, stopAll } from "./lib/live.js";
import { segments } from "./lib/router.js";
import { empty } from "./lib/widgets.js";
import { shell } from "./shell.js";
import { bindings } from "./views/bindings.js";
import { channel, channels } from "./views/channels.js";
import { connection, connections } from "./views/connections.js";
import { consumers } from "./views/consumers.js";
import { definitions } from "./views/definitions.js";
import { exchange, exchanges } from "./views/exchanges.js";
import { login } from "./views/login.js";
import { overview } from "./views/overview.js";
import { permissions } from "./views/permissions.js";
import { policies } from "./views/policies.js";
import { queue, queues } from "./views/queues.js";
import { routing } from "./views/routing.js";
import { unroutable } from "./views/unroutable.js";
import { user, users } from "./views/users.js";
import { vhost, vhosts } from "./views/vhosts.js";

/** @typedef {(...segments: string[]) => import("./lib/dom.js").Content} View */

/** @type {Map<string, View[]>} By the first segment: the view of the whole, and that of one item. */
const VIEWS = new Map(
  Object.entries({
    overview: [overview],
    queues: [queues, queue],
    exchanges: [exchanges, exchange],
    bindings: [bindings],
    routing: [routing],
    unroutable: [unroutable],
    connections: [connections, connection],
    channels: [channels, channel],
    consumers: [consumers],
    vhosts: [vhosts, vhost],
    users: [users, user],
    permissions: [permissions],
    policies: [policies, policies],
    definitions: [definitions],
  }),
);

/** @type {ReturnType<typeof shell> | undefined} */
let frame;

function open() {
  stopAll();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  const who = session();
  if (!who) {
    frame = undefined;
    replace(document.body, login());
    document.querySelector("input")?.focus();
  } else {
    frame ??= shell(who);
    try {
      const [section = "overview", ...rest] = segments();
      const view = VIEWS.get(section)?.[Math.min(rest.length, 1)];
      frame.show(section, view?.(...rest) ?? empty("No such page", "Choose one from the menu."));
    } catch (error) {
      frame.show("", empty("This address cannot be opened", reasonOf(error)));
    }
  }
  document.title = [...new Set([document.querySelector("h1")?.textContent ?? "leveret", "leveret"])].join(" · ");
}

addEventListener("hashchange", open);
addEventListener("sessionchange", open);
open();
