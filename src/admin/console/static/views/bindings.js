import { path, send } from "../lib/api.js";
import { ask, confirm, input, lookup, row, select, tableInput, vhostInput } from "../lib/forms.js";
import { inVhost } from "../lib/router.js";
import { list, paged, textColumn, vhostFilter } from "../lib/table.js";
import { badge, button, code, exchangeLink, heading, pairs, queueLink } from "../lib/widgets.js";

/** @param {Binding} binding */
export function destinationLink({ vhost, destination: name, destination_type: type }) {
  return type === "queue" ? [queueLink({ vhost, name })] : [exchangeLink({ vhost, name }), " ", badge("exchange")];
}

/** @param {{ vhost: string, source: string, destination: string, destination_type: string }} ends */
function between({ vhost, source, destination, destination_type: type }) {
  return path`bindings/${vhost}/e/${source}/${type[0]}/${destination}`;
}

/** @param {Binding} binding */
function unbind(binding) {
  const { source, destination, properties_key: key } = binding;
  confirm(
    "Unbind",
    `${destination} from ${source}`,
    "Messages that only this binding matches will not reach it.",
    async () => {
      // The broker unescapes the key twice, which lets a key of dots through a browser.
      await send("DELETE", between(binding) + path`/${key.replaceAll(".", "%2E")}`);
      return `Unbound ${destination} from ${source}`;
    },
  );
}

/** @param {Partial<Binding>} given */
export function bind(given) {
  const inputs = [
    row(
      lookup("From exchange", "source", (values) => path`exchanges/${values.text("vhost")}`, { value: given.source }),
      vhostInput(given.vhost),
    ),
    row(
      lookup("To", "destination", (values) => path`${values.text("type")}s/${values.text("vhost")}`, {
        value: given.destination,
      }),
      select("Which is", "type", { queue: "a queue", exchange: "an exchange" }, given.destination_type),
    ),
    input("Routing key", "key", {}, "In a topic exchange, * stands for one word and # for any number."),
    tableInput("Arguments", "arguments", ["x-match"]),
  ];
  ask("New binding", "Bind", inputs, async (values) => {
    const [vhost, source, destination, type] = ["vhost", "source", "destination", "type"].map((name) =>
      values.text(name),
    );
    const body = { routing_key: values.text("key"), arguments: values.table("arguments") };
    await send("POST", between({ vhost, source, destination, destination_type: type }), body);
    return `Bound ${destination} to ${source}`;
  });
}

/** @type {import("../lib/table.js").Column<Binding>[]} */
const COLUMNS = [
  { title: "From", sort: "source", kind: "name", cell: ({ vhost, source }) => exchangeLink({ vhost, name: source }) },
  { title: "Routing key", sort: "routing_key", cell: (binding) => code(binding.routing_key) },
  { title: "To", sort: "destination", kind: "name", cell: destinationLink },
  textColumn("Vhost", "vhost"),
  { title: "Arguments", cell: (binding) => pairs(binding.arguments) },
  { title: "", kind: "buttons", cell: (binding) => binding.source && button("Unbind", () => unbind(binding), "quiet") },
];

/** @param {import("../lib/table.js").Source<Binding>} source @param {import("../lib/dom.js").Content} tools */
export function bindingList(source, tools) {
  const hint = "A binding tells an exchange which messages to pass to a queue, or to another exchange.";
  return list({ noun: "bindings", source, columns: COLUMNS, hint, searchBy: "routing key", tools });
}

export function bindings() {
  return [
    heading(
      "Bindings",
      "",
      button("New binding", () => bind({}), "primary"),
    ),
    bindingList(paged(inVhost("bindings")), vhostFilter()),
  ];
}
