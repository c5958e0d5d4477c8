// The HTTP API, and the session whose token this tab keeps.

const SESSION_KEY = "leveret.session";

/** @typedef {Record<string, string | number | boolean | undefined>} Query */

export class Refusal extends Error {
  /** @param {number} status @param {string} code @param {string} reason */
  constructor(status, code, reason) {
    super(reason);
    this.status = status;
    this.code = code;
  }
}

/** @returns {Session | null} */
export function session() {
  return JSON.parse(sessionStorage.getItem(SESSION_KEY) ?? "null");
}

/** @param {Session | null} next */
function setSession(next) {
  sessionStorage.setItem(SESSION_KEY, JSON.stringify(next));
  dispatchEvent(new Event("sessionchange"));
}

/** @param {string} username @param {string} password */
export async function logIn(username, password) {
  setSession(await send("POST", "session", { username, password }));
}

export async function logOut() {
  await send("DELETE", "session").finally(() => setSession(null));
}

/** Only decides what is offered: the broker checks every request. @param {string} tag */
export function may(tag) {
  return session()?.tags.some((own) => own === tag || own === "administrator") ?? false;
}

/** A template tag that escapes each name as one segment. @param {TemplateStringsArray} parts @param {string[]} names */
export function path(parts, ...names) {
  return String.raw(parts, ...names.map(encodeURIComponent));
}

/** The default exchange has no name, which a path cannot say. @param {string} name */
export function exchangeSegment(name) {
  return name || "amq.default";
}

/** @param {Query} query */
export function queryString(query) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== "" && value !== false);
  return given.length ? `?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : "";
}

/** @param {string} method @param {string} resource @param {object} [body] A file is sent as it is. */
export async function request(method, resource, body) {
  // A browser resolves these segments however they are escaped, and the request would reach some other thing.
  if (/\/\.\.?(\/|\?|$)/.test(resource)) throw new Error("A browser cannot address a thing that is named . or ..");
  const token = session()?.token;
  const response = await fetch(`api/${resource}`, {
    method,
    headers: { "content-type": "application/json", authorization: `Bearer ${token ?? ""}` },
    body: body instanceof Blob ? body : JSON.stringify(body),
  }).catch((cause) => Promise.reject(new Error("The broker does not answer.", { cause })));
  if (response.ok) return response;
  const { error = "", reason = `The broker answered ${response.status}.` } = await response.json().catch(() => ({}));
  // With an s, the user is known and lacks a permission.
  if (error === "not_authorized" && token && token === session()?.token) setSession(null);
  throw new Refusal(response.status, error, reason === "Not Found" ? "This does not exist, or is gone." : reason);
}

/** @template T @param {string} method @param {string} resource @param {object} [body] @returns {Promise<T>} */
export async function send(method, resource, body) {
  return JSON.parse((await (await request(method, resource, body)).text()) || "null");
}

/** @template T @param {string} resource @param {Query} query @returns {Promise<T>} */
export function get(resource, query = {}) {
  return send("GET", resource + queryString(query));
}

/** The first names in a list that contain `part`. @param {string} resource */
export async function names(resource, part = "", limit = 20) {
  /** @type {Page<Named>} */
  const page = await get(resource, { page: 1, page_size: limit, name: part, columns: "name" });
  return page.items.map(({ name }) => name);
}

/** A `PUT` replaces what has that name, which a form for something new must not. @param {string} resource @param {object} body */
export async function create(resource, body) {
  const taken = await get(resource).catch((error) => (error.status === 404 ? null : Promise.reject(error)));
  if (taken) throw new Error("That exists already.");
  await send("PUT", resource, body);
}
