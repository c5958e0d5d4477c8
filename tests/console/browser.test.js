import assert from "node:assert/strict";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import amqp from "amqplib";
import { AMQP_URL, MANAGEMENT_URL, api, escaped, story } from "./visitor.js";

const payloads = (messages) => messages.map((message) => message.payload);
const connect = (vhost, options) => amqp.connect(AMQP_URL.replace(/%2F$/, vhost), options);

story(
  "a login guards the console, keeps the address that was asked for, and ends with its token",
  async (you) => {
    await you.open("exchanges");
    await you.logIn("guest", "wrong");
    await you.sees("The name or the password is wrong");
    await you.logIn();
    await you.sees("amq.topic");
    await you.page.reload();
    await you.sees("amq.topic");
    const { token } = await you.page.evaluate(() => JSON.parse(sessionStorage.getItem("leveret.session")));
    await you.press("Log out guest");
    await you.sees("Username");
    const answer = await fetch(`${MANAGEMENT_URL}/api/whoami`, { headers: { authorization: `Bearer ${token}` } });
    assert.equal(answer.status, 401);
  },
  { loggedIn: false },
);

story("what is declared and bound routes a message, and a miss is one click from its reason", async (you) => {
  const { page, vhost } = you;
  await you.open(`exchanges?vhost=${vhost}`);
  await you.submit("New exchange", { Name: "shop", Type: "topic" }, "Declare");
  await you.follow("Queues");
  await you.submit("New queue", { Name: "invoices", Arguments: "x-max-length = 5" }, "Declare");
  await you.follow("Bindings");
  await you.submit("New binding", { "From exchange": "shop", To: "invoices", "Routing key": "order.*.paid" }, "Bind");
  await you.follow("shop");
  await you.press("Publish");
  for (const [key, outcome] of [
    ["order.eu.paid", "was routed"],
    ["order.eu.payed", "reached no queue"],
  ]) {
    await you.fill({ "Routing key": key, Body: key });
    await you.press("Publish", you.dialog);
    await you.sees(outcome);
  }

  await you.open(`unroutable?vhost=${vhost}`);
  await you.follow("Explain");
  await you.sees("Reaches no queue");
  await you.sees(/word 3 is .payed., not .paid./);
  assert.deepEqual(await page.locator(".box.lit title").allTextContents(), ["shop"]);
  await you.fill({ "Routing key": "order.us.paid" }, page);
  await you.press("Explain");
  await you.sees("Reaches 1 queue");
  assert.deepEqual(await page.locator(".box.lit title").allTextContents(), ["shop", "invoices"]);
  assert.deepEqual(payloads(await you.browse("invoices")), ["order.eu.paid"]);
  assert.equal((await api("GET", `queues/${vhost}/invoices`)).arguments["x-max-length"], 5);
});

story("browsing shows JSON exactly, text and bytes, and consumes nothing", async (you) => {
  await you.declare("mixed");
  await you.publish("mixed", '{"id":12345678901234567890,"tags":[]}', { headers: { tenant: "acme" } });
  await you.publish("mixed", "/wBB", {}, "base64");
  await you.publish("mixed", "plain words");
  const before = await you.browse("mixed");
  await you.open(`queues/${you.vhost}/mixed/messages`);
  assert.equal(await you.page.getByLabel("Body").textContent(), '{\n  "id": 12345678901234567890,\n  "tags": []\n}');
  await you.sees("acme");
  await you.page.getByText("(binary)").click();
  await you.sees("ff 00 41");
  await you.open(`queues/${you.vhost}/mixed/messages?offset=2`);
  assert.equal(await you.page.getByLabel("Body").textContent(), "plain words");
  assert.deepEqual(await you.browse("mixed"), before);
});

story("rejected messages show their history, and are replayed to where they died", async (you) => {
  await you.declare("dead");
  await you.declare("work", { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead" });
  for (const job of ["one", "two", "three"]) await you.publish("work", job);
  await you.open(`queues/${you.vhost}/work/messages`);
  await you.submit("Reject or delete", { "How many": "2" }, "Remove");
  await you.open(`queues/${you.vhost}/dead`);
  await you.sees(/^Ready2$/);
  await you.follow("Messages");
  await you.page.getByRole("row", { name: /work rejected 1/ }).waitFor();
  await you.press("Replay dead letters");
  await you.press("Replay", you.dialog);
  await you.sees("Replayed 2 messages.");
  assert.deepEqual(payloads(await you.browse("work")), ["three", "one", "two"]);
  assert.deepEqual(await you.browse("dead"), []);
});

story("markup and terminal escapes stay text, and the policy forbids making markup", async (you) => {
  const { page, vhost } = you;
  const [name, shown] = ["<img src=x id=made>\x1b[31m\u202e?#/%", "<img src=x id=made>␛[31m\\u202e?#/%"];
  await you.declare(name);
  await api("POST", `bindings/${vhost}/e/amq.topic/q/${escaped(name)}`, { routing_key: name });
  await you.publish(name, name, { headers: { [name]: name, "x-death": [null, name] }, type: name });
  const connection = await connect(vhost, { clientProperties: { connection_name: name } });
  await (
    await connection.createChannel()
  ).consume((await you.declare("idle"), "idle"), () => {}, { consumerTag: name });
  const routing = `routing?exchange=amq.topic&key=${escaped(name)}&`;
  for (const view of ["connections?", "consumers?", "bindings?", routing, "queues?"]) {
    await you.open(`${view}vhost=${vhost}`);
    await you.sees(shown);
    assert.equal(await page.locator("#made").count(), 0);
  }
  await connection.close();
  await you.follow(shown);
  await you.follow("Messages");
  assert.equal(await page.getByLabel("Body").textContent(), shown);
  await page.getByRole("term").getByText(shown).waitFor();
  assert.equal(await page.locator("#made").count(), 0);

  const policy = (await fetch(MANAGEMENT_URL)).headers.get("content-security-policy");
  assert.match(policy, /default-src 'none'; script-src 'self';.*require-trusted-types-for 'script'/);
  assert.doesNotMatch(policy, /unsafe|\*/);
});

story("a long list is searched, sorted and paged by the broker, and its address keeps the choice", async (you) => {
  const { page, vhost } = you;
  const queues = Array.from({ length: 120 }, (_, index) => ({ name: `q${index + 100}`, durable: true }));
  await api("POST", `definitions/${vhost}`, { queues });
  await you.publish("q177", "the only one");
  await you.open(`queues?vhost=${vhost}`);
  await you.press("Next");
  await you.sees("51–100 of 120");
  await page.keyboard.press("/");
  await page.keyboard.type("q17");
  await you.sees("1–10 of 10");
  await you.press("Ready");
  await page.reload();
  await you.sees("1–10 of 10");
  assert.equal(await page.locator("tbody a").first().textContent(), "q177");
});

story("destroying asks first, and Enter alone destroys nothing", async (you) => {
  await you.declare("precious");
  await you.publish("precious", "kept");
  await you.open(`queues/${you.vhost}/precious`);
  await you.press("Purge");
  await you.page.keyboard.press("Enter");
  await you.dialog.waitFor({ state: "detached" });
  assert.deepEqual(payloads(await you.browse("precious")), ["kept"]);
  await you.submit("Purge", {}, "Purge");
  assert.deepEqual(await you.browse("precious"), []);
  await you.submit("Delete", {}, "Delete");
  assert.deepEqual(await api("GET", `queues/${you.vhost}`), []);

  // A browser would send the purge of "." as the deletion of "contents".
  await you.declare("contents");
  await you.open(`queues/${you.vhost}/.`);
  await you.press("Purge");
  await you.press("Purge", you.dialog);
  await you.sees("cannot address", you.dialog);
  assert.equal((await api("GET", `queues/${you.vhost}`)).length, 1);
});

story("a connection leads to its channel and consumer, and can be closed", async (you) => {
  await you.declare("jobs");
  const connection = await connect(you.vhost);
  await (await connection.createChannel()).consume("jobs", () => {}, { consumerTag: "worker-7" });
  await you.open(`channels?vhost=${you.vhost}`);
  await you.page.getByRole("link", { name: /\(1\)$/ }).click();
  await you.sees("worker-7");
  await you.page.getByRole("link", { name: / -> / }).click();
  const closed = once(connection, "close");
  await you.submit("Close", {}, "Close");
  assert.match((await closed)[0].message, /CONNECTION.FORCED/);
});

story("a new user keeps their password through an edit, and is offered only what they may do", async (you) => {
  const { page, vhost } = you;
  const name = `${vhost}-user`;
  await you.open("users");
  await you.submit("New user", { Name: name, Password: "secret", "Password again": "secret" }, "Save");
  await you.follow(name);
  await you.submit("New permission", { Vhost: vhost, Configure: "" }, "Save");
  await you.sees("nothing");
  await you.press("Edit", page.locator(".card", { hasText: "Details" }));
  await you.fill({ Tags: "management" });
  await you.press("Save", you.dialog);
  await you.press("Log out guest");
  await you.sees("Username");
  await you.open(`queues?vhost=${vhost}`);
  await you.logIn(name, "secret");
  await you.press("New queue");
  await you.fill({ Name: "refused" });
  await you.press("Declare", you.dialog);
  await you.sees(/access to queue 'refused'.* refused/, you.dialog);
  assert.equal(await page.locator("nav a", { hasText: "Users" }).count(), 0);
  await api("DELETE", `users/${name}`);
  await you.sees("Username");
});

story("a policy that is exported and deleted returns with an import", async (you) => {
  const { page, vhost } = you;
  await you.open(`policies?vhost=${vhost}`);
  await you.submit("New policy", { Name: "brief", Pattern: "^tmp", Definition: "message-ttl = 60000" }, "Save");
  await you.follow("Definitions");
  const [download] = await Promise.all([page.waitForEvent("download"), you.press("Download")]);
  const buffer = await readFile(await download.path());
  await you.follow("Policies");
  await you.submit("Delete", {}, "Delete");
  await you.sees("No policies");
  await you.follow("Definitions");
  await page.getByLabel("Definitions file").setInputFiles({ name: "saved.json", mimeType: "application/json", buffer });
  await you.submit("Import", {}, "Import");
  assert.deepEqual((await api("GET", `policies/${vhost}/brief`)).definition, { "message-ttl": 60000 });
});

story(
  "every view opens on a narrow, dark screen without an error or sideways scrolling",
  async (you) => {
    const { page, vhost } = you;
    const links = await page.locator("aside nav a").evaluateAll((all) => all.map((link) => link.hash.slice(2)));
    assert.equal(links.length, 14);
    for (const address of [...links, `vhosts/${vhost}`, `exchanges/${vhost}/amq.default`, "policies/operator"]) {
      await you.open(address);
      await page.locator("main :is(td, dd, .map, [type=file], .empty strong)").first().waitFor();
      assert.deepEqual(await page.getByRole("alert").allTextContents(), [], address);
      assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 380, address);
    }
  },
  { viewport: { width: 380, height: 700 }, colorScheme: "dark" },
);
