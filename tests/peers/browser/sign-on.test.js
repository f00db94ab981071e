"use strict";

const assert = require("node:assert/strict");
const { execFileSync, spawn } = require("node:child_process");
const { once } = require("node:events");
const fs = require("node:fs");
const http = require("node:http");
const https = require("node:https");
const os = require("node:os");
const path = require("node:path");
const readline = require("node:readline");
const { after, before, test } = require("node:test");
const { SECRET, signOn, startProvider } = require("./provider.js");
const { DESKTOP, PHONE, Stage, launch } = require("./stage.js");

const POLICY = `approvers = ["sre"]\nquorum = 2\n[agents."hr-*"]\napprovers = ["hr"]`;

let browser;
before(async () => (browser = await launch()));
after(() => browser.close());

function selfSigned(folder) {
  const args = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=test -addext".split(" ");
  const more = ["subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"];
  execFileSync("openssl", [...args, ...more], { cwd: folder, stdio: "ignore" });
  return Object.fromEntries(["key", "cert"].map((name) => [name, fs.readFileSync(path.join(folder, `${name}.pem`))]));
}

async function startNats(t, folder) {
  const nats = spawn("nats-server", ["-js", "-a", "127.0.0.1", "-p", "-1", "-sd", folder], { stdio: ["ignore", "ignore", "pipe"] });
  const ended = once(nats, "exit");
  t.after(() => (nats.kill("SIGKILL"), ended));
  for await (const line of readline.createInterface(nats.stderr)) {
    const address = /client connections on (\S+)/.exec(line);
    if (address) return (nats.stderr.resume(), `nats://${address[1]}`);
  }
  throw new Error("nats-server did not start");
}

// The brokers stand behind a proxy. A sign-on begins on the first and ends on the last, and other pages take turns.
async function company(t, { isCluster }) {
  const folder = fs.mkdtempSync(path.join(os.tmpdir(), "countersign-sign-on-"));
  const tls = isCluster ? selfSigned(folder) : undefined;
  const stages = [];
  let turn = 0;
  const proxy = (tls ? https.createServer(tls) : http.createServer()).on("request", (request, response) => {
    const place = request.url.startsWith("/signon/callback") ? -1 : request.url.startsWith("/signon") ? 0 : turn++ % stages.length;
    const onward = http.request(stages.at(place).url + request.url, { method: request.method, headers: request.headers });
    onward.on("response", (reply) => reply.pipe(response.writeHead(reply.statusCode, reply.headers)));
    request.pipe(onward.on("error", () => response.destroy()));
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  const url = `${tls ? "https" : "http"}://127.0.0.1:${proxy.address().port}`;
  const accounts = { ana: { groups: ["sre"] }, ben: { groups: ["sre"] }, hana: { groups: ["hr"] } };
  const provider = await startProvider(url, accounts, tls);
  t.after(async () => {
    await Promise.all(stages.map((stage) => stage.close()));
    for (const server of [proxy, provider.server]) server.close().closeAllConnections();
  });

  let settings = `public_url = "${url}"\n[oidc]\nissuer = "${provider.issuer}"\nclient_id = "countersign"\nclient_secret_file = "secret"\n`;
  const files = { secret: `${SECRET}\n` };
  if (isCluster) {
    settings += `ca_file = "ca.pem"\n[nats]\nurl = "${await startNats(t, folder)}"\n[cluster]\nenabled = true\n`;
    Object.assign(files, { "ca.pem": tls.cert, key: `${"5e".repeat(32)}\n` });
  }
  t.after(() => fs.rmSync(folder, { recursive: true }));
  while (stages.length < (isCluster ? 3 : 1)) stages.push(await Stage.start(browser, { policy: POLICY, settings, files }));

  const arrive = async (user, address, device = DESKTOP) => {
    const page = await stages[0].newBrowser({ ...device, ignoreHTTPSErrors: true });
    await page.goto(url + address);
    await signOn(page, user);
    return page;
  };
  return { stage: stages[0], url, accounts, arrive };
}

for (const [where, isCluster] of Object.entries({ "a lone broker": false, "a cluster behind TLS": true })) {
  test(`two people sign on from a link and approve, on ${where}`, async (t) => {
    const { stage, url, arrive } = await company(t, { isCluster });
    const run = stage.cli("run", "--context", "cli", "--", "touch", "done.txt");
    const first = await arrive("ana", "/");
    await first.locator(".row", { hasText: "touch done.txt" }).click();
    await first.getByRole("button", { name: "Approve once" }).click();
    await first.getByText("Your approval counts. Needs ").waitFor();
    const link = new URL(first.url()).pathname;
    assert.match(link, /^\/requests\/\w+$/);

    await (await arrive("hana", link)).getByRole("heading", { name: "Not found" }).waitFor();
    const second = await arrive("ben", link, PHONE);
    assert.ok(!fs.existsSync(path.join(stage.folder, "done.txt")));
    await second.getByRole("button", { name: "Approve once" }).tap();
    assert.equal(await run.ended, 0);
    await first.getByText("Approved by ana@example.com, ben@example.com.").waitFor();
    const cookies = (await first.context().cookies(url)).filter((cookie) => cookie.name.includes("countersign"));
    assert.deepEqual(cookies.map((cookie) => [cookie.httpOnly, cookie.secure]), [[true, isCluster]]);
    assert.deepEqual(stage.complaints, []);
  });
}

test("a replayed code, an unverified address and missing groups sign nobody in", async (t) => {
  const { stage, url, accounts, arrive } = await company(t, { isCluster: false });
  Object.assign(accounts, { eve: { groups: ["sre"], email: "ana@example.com", email_verified: false }, nil: {} });
  await (await arrive("eve", "/")).getByText("has not verified your e-mail address").waitFor();
  await (await arrive("nil", "/")).getByText("sent no `groups` claim").waitFor();

  const page = await stage.newBrowser();
  await page.goto(url);
  const callback = page.waitForRequest("**/signon/callback*");
  await signOn(page, "ana");
  await page.getByText("Nothing is waiting").waitFor();
  const { cookie } = await (await callback).allHeaders();
  const replay = await fetch((await callback).url(), { headers: { cookie }, redirect: "manual" });
  assert.equal(replay.status, 403);
  assert.match(await replay.text(), /code has expired, or has been used/);
});
