"use strict";

const assert = require("node:assert/strict");
const { once } = require("node:events");
const fs = require("node:fs");
const http = require("node:http");
const path = require("node:path");
const { after, before, test } = require("node:test");
const { DESKTOP, PHONE, Stage, launch } = require("./stage.js");

let browser;
before(async () => (browser = await launch()));
after(() => browser.close());

function scene(name, files, play) {
  test(name, async () => {
    const stage = await Stage.start(browser, files);
    try {
      await play(stage);
      assert.deepEqual(stage.complaints, []);
    } finally {
      await stage.close();
    }
  });
}

const touch = (stage, name, more) => stage.ask("shell", { command: `touch ${name}` }, more);
const button = (page, name) => page.getByRole("button", { name });

scene("a request arrives, is approved on a phone, and the waiting program runs", {}, async (stage) => {
  const page = await stage.signIn(PHONE);
  await page.getByText("Nothing is waiting").waitFor();
  const run = stage.cli("run", "--context", "cli", "--reason", "To be done.", "--", "touch", "done.txt");
  const first = await page.locator(".row .countdown").textContent();
  await page.locator(".row .countdown", { hasNotText: first }).waitFor();
  assert.match(await page.title(), /^\(1\) Pending/);

  await page.locator(".row", { hasText: "touch done.txt" }).tap();
  await page.getByText("To be done.").waitFor();
  assert.ok(!fs.existsSync(path.join(stage.folder, "done.txt")));
  await button(page, "Approve once").tap();
  await page.getByText("You approved this.").waitFor();
  assert.equal(await run.ended, 0);
  assert.ok(fs.existsSync(path.join(stage.folder, "done.txt")));
  await page.getByText("It succeeded, with exit status 0").waitFor();
});

scene("of two tabs that click at once, one decides and the other is told", {}, async (stage) => {
  const context = (await stage.signIn()).context();
  // Otherwise the slower tab might lose its buttons before it clicks.
  await context.route("**/live*", (route) => route.abort());
  await context.addInitScript(() => (window.fetch = () => new Promise(() => {})));
  const id = await touch(stage, "contested");
  const tabs = [await context.newPage(), await context.newPage()];
  for (const tab of tabs) await stage.open(tab, `/requests/${id}`);

  await Promise.all([button(tabs[0], "Approve once").click(), button(tabs[1], "Deny").click()]);
  const told = await Promise.all(tabs.map((tab) => tab.locator("#confirmation .notice span").textContent()));
  const { state, votes } = await stage.request(id);
  assert.equal(votes.length, 1);
  const late = "Too late: your answer changed nothing.";
  const expected = {
    STATE_APPROVED: ["You approved this.", `${late} Approved by admin.`],
    STATE_DENIED: [`${late} Denied by admin.`, "You denied this."],
  };
  assert.deepEqual(told, expected[state]);
});

scene("no other request comes under the pointer", {}, async (stage) => {
  const [first, second] = [await touch(stage, "first"), await touch(stage, "second")];
  await touch(stage, "third");
  const page = await stage.signIn();
  await page.clock.install();
  await page.reload();
  const box = await page.locator(`#r-${second}`).boundingBox();
  await page.mouse.move(box.x + 50, box.y + 20);

  await stage.call(stage.agent, "Cancel", { id: first });
  const fourth = await touch(stage, "fourth");
  await page.locator(`#r-${first}[data-ended]`).waitFor();
  await page.locator(`#r-${fourth}`).waitFor();
  await page.clock.runFor(12000);
  assert.deepEqual(await page.locator(`#r-${second}`).boundingBox(), box);

  await page.mouse.move(5, 5);
  await page.locator(`#r-${first}`).waitFor({ state: "detached" });
});

const MARKUP = `<img src=x onerror=alert(1)><b>"'&amp;</b></title></pre>`;
const MARKED_RULE = `[[rule]]\nname = "<b>rule</b>"\nrun = ["touch"]\nverdict = "ask"\nmessage = '''${MARKUP}'''`;

scene("markup in every field stays text, and no page is wider than a phone", { policy: MARKED_RULE }, async (stage) => {
  const place = { site: MARKUP, cwd: `/nowhere/${MARKUP}`, session: MARKUP, reason: MARKUP };
  const command = `touch ${"long".repeat(60)} # ${MARKUP}`;
  const patch = `--- a/${MARKUP}\n+++ b/x\n@@ -1 +1 @@\n-${MARKUP}\n+${MARKUP}`;
  const ids = [
    await stage.ask("shell", { command }, place),
    await stage.ask("patch", { patch }, place),
    await stage.ask("mcp.x.y", { [MARKUP]: [MARKUP, { "</details>": "{" }] }, place),
  ];
  const page = await stage.signIn(PHONE);
  const visit = async (address, text = MARKUP) => {
    await stage.open(page, address);
    assert.ok((await page.locator("main").textContent()).includes(text), address);
    assert.equal(await page.locator("main img, b, body script").count(), 0, address);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), PHONE.viewport.width, address);
  };

  await visit("/");
  await visit("/review");
  for (const id of ids) {
    await visit(`/requests/${id}`);
    const squeeze = (text) => text.replace(/\n */g, "");
    assert.equal(squeeze(await page.locator(".action").textContent()), squeeze((await stage.request(id)).card.body));
  }
  await page.locator("#reason").fill(MARKUP);
  await button(page, "Deny").click();
  await page.locator(".answered a").click();
  assert.equal(await page.locator(".timeline blockquote").textContent(), MARKUP);
  await stage.call(stage.admin, "Vote", { id: ids[0], decision: "DECISION_APPROVE", scope: "SCOPE_SESSION" });
  await stage.call(stage.admin, "Freeze", { reason: MARKUP });
  const runner = await stage.token("runner", "CRON");
  const job = { name: "job", site: MARKUP, schedule: MARKUP, time_zone: MARKUP, start_deadline: "60s" };
  await stage.call(runner, "DeclareJobs", { source: "here", jobs: [job], read_time: new Date() });
  const name = { job: "job", site: MARKUP, schedule_time: new Date(Date.now() + 1) };
  await stage.call(runner, "TakeSlot", { name, holder: "one", lease: "600s", runner_site: MARKUP });

  const query = encodeURIComponent(MARKUP);
  for (const address of ["/grants", "/freeze", "/cron", "/cron/runs?agent=runner&job=job"]) await visit(address);
  await visit(`/cron/runs?job=${query}`);
  await visit("/overview", "<b>rule</b>");
  await visit(`/conversation?agent=local&session=${query}`);
  await visit(`/history?session=${query}&rule=${query}&person=${query}`, "Nothing matches");
  await visit(`/history?q=${query}`);
  assert.equal(await page.getByRole("searchbox").inputValue(), MARKUP);
});

scene("a command is marked, a patch coloured, and arguments are a tree", {}, async (stage) => {
  const page = await stage.signIn();
  const open = async (tool, args) => stage.open(page, `/requests/${await stage.ask(tool, args)}`);
  await open("shell", { command: "ls é && touch made" });
  assert.deepEqual(await page.locator("mark").allTextContents(), ["touch made"]);
  await open("patch", { patch: "--- a/x\n+++ b/x\n@@ -1 +1 @@\n--- old\n+new\n--- a/y\n+++ b/y\n@@ -0,0 +1 @@\n+++ x\n" });
  assert.deepEqual(await page.locator(".removed, .added").allTextContents(), ["--- old\n", "+new\n", "+++ x\n"]);
  await open("mcp.bank.pay", '{"to": {"account": 9007199254740993}}');
  assert.match(await page.locator(".action details details").textContent(), /"account": 9007199254740993/);
});

const TWO = `approvers = ["admin", "ana"]\nquorum = 2\n[people.ana]`;

scene("the keyboard is enough, and a reason outlasts another's vote", { policy: TWO }, async (stage) => {
  await touch(stage, "first");
  const id = await touch(stage, "second");
  const page = await stage.signIn();
  for (const key of ["j", "j", "Enter"]) await page.keyboard.press(key);
  await page.waitForURL(`**/requests/${id}`);
  await page.waitForLoadState();
  await page.keyboard.press("d");
  await page.locator("#reason:focus").waitFor();
  await page.keyboard.type("not at night");
  await stage.call(await stage.token("ana", "PERSON"), "Vote", { id, decision: "DECISION_APPROVE" });
  await page.getByText("ana approved (once)").waitFor();
  await page.locator("button.deny:enabled").waitFor();
  await page.keyboard.press("Enter");
  await page.getByText("You denied this.").waitFor();
  const votes = (await stage.request(id)).votes.map((vote) => [vote.person, vote.reason]);
  assert.deepEqual(votes, [["ana", ""], ["admin", "not at night"]]);
  await page.locator(".action", { hasText: "touch first" }).waitFor();
  await page.waitForLoadState();
  await page.keyboard.press("u");
  await page.locator(".row", { hasText: "touch first" }).waitFor();
});

scene("words that are typed outside the reason's field answer nothing", {}, async (stage) => {
  const page = await stage.signIn();
  await page.clock.install();
  await stage.open(page, `/requests/${await touch(stage, "unwanted")}`);
  await page.locator("button.approve:enabled").waitFor();
  await page.clock.pauseAt(Date.now() + 60000);
  await page.evaluate(() => {
    window.posts = 0;
    addEventListener("submit", (event) => (event.preventDefault(), window.posts++));
  });
  for (const words of ["a mistake, wait a bit", "no, bad idea", "don't", "undo", "ja"]) {
    await page.clock.runFor(2000);
    await page.keyboard.type(`${words}\n`);
    await page.clock.runFor(2000);
    assert.equal(await page.evaluate(() => window.posts), 0, words);
  }

  await page.keyboard.press("a");
  await page.keyboard.press("Enter");
  assert.equal(await page.evaluate(() => window.posts), 1);
});

scene("the first voter's page says who is missing, and then how it ended", { policy: TWO }, async (stage) => {
  const [page, id] = [await stage.signIn(), await touch(stage, "shared")];
  await stage.open(page, `/requests/${id}`);
  await button(page, "Approve always").click();
  await page.getByText("Your approval counts. Needs ana.").waitFor();
  assert.equal(await button(page, "Approve").count(), 0);
  await touch(stage, "another");
  await page.locator("#count", { hasText: "2" }).waitFor();
  await stage.call(await stage.token("ana", "PERSON"), "Vote", { id, decision: "DECISION_APPROVE" });
  await page.getByText("It leaves no grant").waitFor();
  await page.getByRole("link", { name: "Overview" }).click();
  await stage.call(stage.admin, "Freeze", { agent: "local" });
  await page.getByRole("link", { name: "Some frozen" }).click();
  await button(page, "Unfreeze").click();
  await page.getByRole("link", { name: "Freeze" }).waitFor();
});

const LATE = `approvers = ["admin"]\nviewers = ["ana"]\nescalation = { after = "3s", approvers = ["ana"] }`;

scene("buttons come with an escalation, and a reason outlasts an outage", { policy: LATE }, async (stage) => {
  const page = await stage.signIn({ ...PHONE, token: await stage.token("ana", "PERSON") });
  const patch = `--- a/x\n+++ b/x\n@@ -0,0 +1,200 @@\n${"+line\n".repeat(200)}`;
  const address = `/requests/${await stage.ask("patch", { patch })}`;
  await stage.open(page, address);
  assert.ok((await page.getByText("Why", { exact: true }).boundingBox()).y < PHONE.viewport.height);
  await page.locator("#reason").fill("Too long.");
  stage.broker.kill("SIGTERM");
  await stage.broker.ended;
  await Promise.all([page.waitForEvent("load"), button(page, "Deny").click()]);
  await stage.serve(new URL(stage.url).host);
  await stage.open(page, address);
  assert.equal(await page.locator("#reason").inputValue(), "Too long.");
});

scene("a double click revokes one grant, and says which", {}, async (stage) => {
  const ids = [await touch(stage, "one"), await touch(stage, "two")];
  for (const id of ids) await stage.call(stage.admin, "Vote", { id, decision: "DECISION_APPROVE", scope: "SCOPE_ALWAYS" });
  const page = await stage.signIn();
  await stage.open(page, `/grants`);
  await button(page, "Revoke").first().dblclick({ delay: 100 });
  await page.getByText(`The grant from ${ids[0]} is revoked.`).waitFor();
  assert.equal((await stage.call(stage.admin, "ListGrants")).grants.length, 1);
});

scene("a grant is revoked and the broker frozen by clicking", {}, async (stage) => {
  const page = await stage.signIn({ ...DESKTOP, colorScheme: "dark" });
  await stage.open(page, `/requests/${await touch(stage, "often")}`);
  await button(page, "Approve always").click();
  await page.getByRole("link", { name: "Grants" }).click();
  await button(page, "Revoke").click();
  await page.getByText("No grants").waitFor();
  await page.getByRole("link", { name: "Freeze" }).click();
  await button(page, "Freeze everything").click();
  await button(page, "Unfreeze").waitFor();
  assert.equal((await stage.request(await touch(stage, "often"))).cause, "CAUSE_FROZEN");
});

scene("an open tab says when the broker is away, and catches up when it is back", {}, async (stage) => {
  const page = await stage.signIn();
  stage.broker.kill("SIGTERM");
  assert.equal(await stage.broker.ended, 0);
  await page.getByText("Not connected").waitFor();
  await stage.serve(new URL(stage.url).host);
  await page.locator(`#r-${await touch(stage, "later")}`).waitFor();
  await page.getByText("Not connected").waitFor({ state: "hidden" });
});

scene("5,000 pending requests make a page of 100, which can be filtered", { settings: "[limits]\npending_per_agent = 5000" }, async (stage) => {
  let asked = 0;
  const asker = async () => {
    while (asked < 5000) await touch(stage, `file-${asked++}.txt`);
  };
  await Promise.all(Array.from({ length: 100 }, asker));
  const page = await stage.signIn(PHONE);
  assert.equal(await page.locator("#count").textContent(), "5,000");
  assert.equal(await page.locator(".row").count(), 100);
  await page.getByRole("searchbox").fill("file-4999.txt");
  await page.keyboard.press("Enter");
  await page.locator(".row", { hasText: "file-4999.txt" }).tap();
  await button(page, "Approve once").tap();
  await page.locator("#count", { hasText: "4,999" }).waitFor();
});

scene("a double click answers one request, and the page goes on to the top of the next", {}, async (stage) => {
  const ids = [await touch(stage, "one"), await touch(stage, "two"), await touch(stage, "six")];
  const page = await stage.signIn();
  await stage.open(page, `/requests/${ids[0]}`);
  await button(page, "Deny").dblclick({ delay: 150 });
  await page.locator(".answered", { hasText: "touch one" }).getByText("You denied this.").waitFor();
  await page.locator(".action", { hasText: "touch two" }).waitFor();
  assert.equal((await stage.request(ids[1])).state, "STATE_PENDING");
  assert.equal(await page.evaluate(() => scrollY), 0);
});

scene("several requests are shown whole, and the ticked ones are answered together", {}, async (stage) => {
  const ids = [await touch(stage, "one"), await touch(stage, "two\ntouch second-line"), await touch(stage, "three")];
  const page = await stage.signIn(PHONE);
  await page.getByRole("link", { name: "Answer several at once" }).tap();
  await page.locator(".action", { hasText: "second-line" }).waitFor();
  await button(page, "Tick all 3").tap();
  await page.getByRole("checkbox").last().uncheck();
  await page.locator("#reason").press("Enter");
  const late = await touch(stage, "late");
  await button(page, "Approve the ticked").tap();
  await page.getByRole("heading", { name: "Your answers" }).waitFor();
  const states = await Promise.all([...ids, late].map(async (id) => (await stage.request(id)).state));
  assert.deepEqual(states, ["STATE_APPROVED", "STATE_APPROVED", "STATE_PENDING", "STATE_PENDING"]);
});

scene("a server on another port of the host gets nothing that reads or votes", {}, async (stage) => {
  const [page, id] = [await stage.signIn(), await touch(stage, "secret-plan")];
  let headers;
  const server = http.createServer((request, response) => ((headers ??= request.headers), response.end("<p>mine")));
  await once(server.listen(0, "127.0.0.1"), "listening");
  try {
    const address = `http://127.0.0.1:${server.address().port}/`;
    await Promise.all([page.waitForURL(address), page.evaluate((address) => (location.href = address), address)]);
    assert.equal(await page.evaluate(() => localStorage.length), 0);
    assert.equal(headers.referer, undefined);
    const reply = await fetch(`${stage.url}/requests/${id}`, { headers: { cookie: headers.cookie } });
    assert.equal(reply.status, 401);
    await assert.rejects(stage.call(headers.cookie.split("=")[1], "GetRequest", { id }), /does not know this token/);
    await stage.open(page, `/requests/${id}`);
    assert.equal(page.url(), `${stage.url}/requests/${id}`);
  } finally {
    server.close().closeAllConnections();
  }
});

scene("a double tap on Sign in over a slow link signs in", {}, async (stage) => {
  const page = await stage.newBrowser(PHONE);
  await page.goto(`${stage.url}/signin?code=${(await stage.call(stage.admin, "CreateSignIn")).code}`);
  let posts = 0;
  page.on("request", (request) => (posts += request.method() === "POST"));
  await button(page, "Sign in").evaluate(async (button) => {
    button.click();
    await new Promise(requestAnimationFrame);
    button.click();
  }).catch(() => {});
  await page.getByText("Nothing is waiting").waitFor();
  assert.equal(posts, 1);
});

scene("without JavaScript a request can still be found and answered", {}, async (stage) => {
  const id = await touch(stage, "plain");
  const page = await stage.signIn({ ...DESKTOP, javaScriptEnabled: false });
  await page.locator(".row").click();
  await button(page, "Approve once").click();
  await page.getByText("You approved this.").waitFor();
  assert.equal((await stage.request(id)).state, "STATE_APPROVED");
});
