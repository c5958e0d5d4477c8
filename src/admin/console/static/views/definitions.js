// Exporting and importing all but the messages.

import { request, send } from "../lib/api.js";
import { h, replace } from "../lib/dom.js";
import { confirm, form, input, submit } from "../lib/forms.js";
import { inVhost, parameter } from "../lib/router.js";
import { vhostFilter } from "../lib/table.js";
import { card, columns, heading, notice } from "../lib/widgets.js";

/** Long enough for a download to begin. */
const URL_LIFETIME_MS = 60_000;

async function download() {
  const href = URL.createObjectURL(await (await request("GET", inVhost("definitions"))).blob());
  h("a", { href, download: `leveret-definitions-${new Date().toISOString().slice(0, 10)}.json` }).click();
  setTimeout(() => URL.revokeObjectURL(href), URL_LIFETIME_MS);
}

export function definitions() {
  const scope = parameter("vhost") ? `vhost ${parameter("vhost")}` : "the whole broker";
  const outcome = h("div", { role: "status" });
  /** @param {import("../lib/forms.js").Values} values */
  function upload(values) {
    const file = /** @type {File} */ (values.data.get("file"));
    confirm(
      "Import",
      `${file.name} into ${scope}`,
      "Users, permissions and policies of the same names are replaced. Nothing is deleted.",
      async () => {
        /** @type {{ skipped: string[] } | null} */
        const answer = await send("POST", inVhost("definitions"), file);
        replace(
          outcome,
          answer &&
            notice(
              "warn",
              h("strong", {}, "Skipped"),
              answer.skipped.map((what) => h("p", {}, what)),
            ),
        );
        return `Imported ${file.name}`;
      },
    );
  }
  const secrets = parameter("vhost") ? "" : " It holds the users' password hashes, so keep it safe.";
  const file = input("Definitions file", "file", { type: "file", accept: ".json,application/json", required: true });
  return [
    heading("Definitions", "Everything but the messages, in RabbitMQ's format.", vhostFilter()),
    columns(
      card("Export", form(h("p", {}, `One JSON file for ${scope}.${secrets}`), submit("Download"), download)),
      card(
        "Import",
        form(
          [h("p", {}, `Adds an export of leveret or RabbitMQ to ${scope}.`), file, outcome],
          submit("Import"),
          upload,
        ),
      ),
    ),
  ];
}
