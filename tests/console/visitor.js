// A person at the console, and the API with which tests set the scene and check the outcome.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { chromium } from "playwright-core";

export const { MANAGEMENT_URL, AMQP_URL, CHROMIUM } = process.env;
assert(MANAGEMENT_URL && AMQP_URL, "these tests need a broker: run them under tests/with-broker");

export const escaped = encodeURIComponent;

const browser = await chromium.launch({ executablePath: CHROMIUM, args: ["--disable-gpu", "--disable-quic"] });
after(() => browser.close());

export async function api(method, resource, body) {
  const headers = { authorization: `Basic ${btoa("guest:guest")}`, "content-type": "application/json" };
  const response = await fetch(`${MANAGEMENT_URL}/api/${resource}`, { method, headers, body: JSON.stringify(body) });
  const text = await response.text();
  assert(response.ok, `${method} ${resource}: ${response.status} ${text}`);
  return text && JSON.parse(text);
}

class Visitor {
  constructor(page, vhost) {
    Object.assign(this, { page, vhost, dialog: page.getByRole("dialog") });
  }

  async logIn(Username = "guest", Password = "guest") {
    await this.fill({ Username, Password }, this.page);
    await this.page.keyboard.press("Enter");
  }

  /** Returns once the view has replaced the one before it. */
  open(address) {
    const go = (hash) =>
      new Promise((opened) => {
        addEventListener("hashchange", () => opened(), { once: true });
        location.hash = hash;
      });
    return this.page.evaluate(go, `/${address}`);
  }

  async fill(values, within = this.dialog) {
    for (const [label, value] of Object.entries(values)) {
      const control = within.getByLabel(label, { exact: true });
      await ((await control.evaluate((it) => it.matches("select")))
        ? control.selectOption(value)
        : control.fill(value));
    }
  }

  press(name, within = this.page) {
    return within.getByRole("button", { name, exact: true }).click();
  }

  follow(name, within = this.page) {
    return within.getByRole("link", { name, exact: true }).click();
  }

  /** Opens a dialog, fills it in and sends it. */
  async submit(opener, values, verb) {
    await this.press(opener);
    await this.fill(values);
    await this.press(verb, this.dialog);
    await this.dialog.waitFor({ state: "detached" });
  }

  sees(text, within = this.page) {
    return within.getByText(text).filter({ visible: true }).first().waitFor();
  }

  declare(queue, args = {}) {
    return api("PUT", `queues/${this.vhost}/${escaped(queue)}`, { durable: true, arguments: args });
  }

  publish(queue, payload, properties = {}, payload_encoding = "string") {
    const message = { routing_key: queue, payload, properties, payload_encoding };
    return api("POST", `exchanges/${this.vhost}/amq.default/publish`, message);
  }

  browse(queue) {
    return api("GET", `queues/${this.vhost}/${escaped(queue)}/messages`);
  }
}

let stories = 0;

/** A test in a vhost of its own. It fails on any uncaught error, breach of the policy, or request to another origin. */
export function story(name, tell, { loggedIn = true, ...options } = {}) {
  test(name, async (context) => {
    const [page, faults] = [await browser.newPage(options), []];
    const visitor = new Visitor(page, `story-${process.pid}-${++stories}`);
    await api("PUT", `vhosts/${visitor.vhost}`, {});
    context.after(() => page.close().then(() => api("DELETE", `vhosts/${visitor.vhost}`)));
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("console", (it) => it.type() === "error" && !/status of 40[014]/.test(it.text()) && faults.push(it.text()));
    page.on("request", (it) => new URL(it.url()).origin !== MANAGEMENT_URL && faults.push(it.url()));
    await page.goto(MANAGEMENT_URL);
    if (loggedIn) {
      await visitor.logIn();
      await visitor.sees("Log out guest");
    }
    await tell(visitor);
    assert.deepEqual(faults, []);
  });
}
