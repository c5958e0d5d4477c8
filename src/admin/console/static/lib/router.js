// Addresses. All that selects what a view shows stands after the #, so that any view can be linked to.

import { exchangeSegment, path, queryString } from "./api.js";

function parts() {
  const [route, ...query] = location.hash.replace(/^#\/?/, "").split("?");
  return { route, query: new URLSearchParams(query.join("?")) };
}

export function segments() {
  return parts().route.split("/").filter(Boolean).map(decodeURIComponent);
}

/** @param {string} name */
export function parameter(name) {
  return parts().query.get(name) ?? "";
}

/** This view's address, with other parameters. @param {import("./api.js").Query} changes */
export function varied(changes) {
  const { route, query } = parts();
  return `#/${route}${queryString({ ...Object.fromEntries(query), ...changes })}`;
}

/** Notes a view's state in the address, without opening the view anew. @param {import("./api.js").Query} changes */
export function remember(changes) {
  history.replaceState(null, "", varied(changes));
}

/** @param {string} address */
export function go(address) {
  location.hash = address;
}

/** A list's resource, narrowed to the vhost in the address. @param {string} resource */
export function inVhost(resource) {
  return parameter("vhost") ? resource + path`/${parameter("vhost")}` : resource;
}

/** The same, for the lists that stand below their vhost. @param {string} resource */
export function ofVhost(resource) {
  return parameter("vhost") ? path`vhosts/${parameter("vhost")}/${resource}` : resource;
}

/** Where each thing is, both under `api/` and under `#/`. */
export const at = {
  queue: (/** @type {Named} */ { vhost, name }) => path`queues/${vhost}/${name}`,
  exchange: (/** @type {Named} */ { vhost, name }) => path`exchanges/${vhost}/${exchangeSegment(name)}`,
  connection: (/** @type {string} */ name) => path`connections/${name}`,
  channel: (/** @type {string} */ name) => path`channels/${name}`,
  vhost: (/** @type {string} */ name) => path`vhosts/${name}`,
  user: (/** @type {string} */ name) => path`users/${name}`,
  /** @param {{ vhost: string, exchange: string, routing_key: string }} message */
  explanation: ({ vhost, exchange, routing_key: key }, headers = "") =>
    `routing${queryString({ vhost, exchange: exchangeSegment(exchange), key, headers })}`,
};
