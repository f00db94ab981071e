// A real broker in a temporary home, and a real browser.
"use strict";

const { spawn } = require("node:child_process");
const { once } = require("node:events");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const readline = require("node:readline");
const { setTimeout } = require("node:timers/promises");
const { chromium } = require("playwright-core");

const TIMEOUT_MS = 120000;
const CLOSE_TIMEOUT_MS = 10000;
const DESKTOP = { viewport: { width: 1180, height: 790 } };
const PHONE = { viewport: { width: 375, height: 740 }, isMobile: true, hasTouch: true };

function launch() {
  const args = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"];
  // No name resolves, so a page that needed anything but the broker would fail.
  args.push("--disable-sync", "--no-first-run", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
  return chromium.launch({ executablePath: process.env.CHROMIUM, args, timeout: TIMEOUT_MS });
}

class Stage {
  folder = fs.mkdtempSync(path.join(os.tmpdir(), "countersign-browser-"));
  home = path.join(this.folder, "home");
  children = [];
  contexts = [];
  // Script errors, dialogs, and whatever the content security policy had to stop.
  complaints = [];

  static async start(browser, { policy, settings, files = {}, address = "127.0.0.1:0" } = {}) {
    const stage = Object.assign(new Stage(), { browser });
    fs.mkdirSync(stage.home);
    if (policy) fs.writeFileSync(path.join(stage.home, "policy.toml"), policy);
    if (settings) fs.writeFileSync(path.join(stage.home, "countersign.toml"), settings);
    for (const [name, text] of Object.entries(files)) fs.writeFileSync(path.join(stage.home, name), text, { mode: 0o600 });
    await stage.serve(address);
    [stage.admin, stage.agent] = ["admin", "agent"].map((name) =>
      fs.readFileSync(path.join(stage.home, `${name}.token`), "utf8").trim(),
    );
    return stage;
  }

  async serve(address) {
    this.broker = this.cli("serve", "--json", "--listen", address);
    for await (const line of readline.createInterface(this.broker.stdout)) {
      return ({ url: this.url } = JSON.parse(line));
    }
    throw new Error("the broker did not start");
  }

  cli(...args) {
    const env = { PATH: process.env.PATH, HOME: path.join(this.folder, "user"), COUNTERSIGN_HOME: this.home };
    const child = spawn(process.env.COUNTERSIGN_BIN, args, { cwd: this.folder, env, stdio: ["ignore", "pipe", "ignore"] });
    child.ended = once(child, "exit").then(([code]) => code);
    this.children.push(child);
    return child;
  }

  async call(token, rpc, input = {}) {
    const headers = { authorization: `Bearer ${token}` };
    const response = await fetch(`${this.url}/v1/${rpc}`, { method: "POST", headers, body: JSON.stringify(input) });
    const output = await response.json();
    if (!response.ok) throw new Error(`${rpc}: ${output.message}`);
    return output;
  }

  async token(name, role) {
    return (await this.call(this.admin, "CreateToken", { name, role: `ROLE_${role}` })).secret;
  }

  // Nothing runs the action. Answers the request's id.
  async ask(tool, args, { token = this.agent, site = "here", cwd = "/nowhere/project", ...rest } = {}) {
    const action = { tool, args: typeof args === "string" ? args : JSON.stringify(args), site, cwd, home: "/nowhere/home" };
    return (await this.call(token, "Submit", { action, context: "CONTEXT_CHAT", ...rest })).request.id;
  }

  async request(id) {
    return (await this.call(this.admin, "GetRequest", { id })).request;
  }

  async newBrowser(device = DESKTOP) {
    const context = await this.browser.newContext({ locale: "en-GB", timezoneId: "UTC", ...device });
    context.setDefaultTimeout(TIMEOUT_MS);
    context.on("weberror", (error) => this.complaints.push(error.error().message));
    context.on("dialog", (dialog) => (this.complaints.push(dialog.message()), dialog.dismiss()));
    context.on("console", (line) => /Content Security/i.test(line.text()) && this.complaints.push(line.text()));
    this.contexts.push(context);
    return context.newPage();
  }

  // A new browser, signed in by a link that is made for `token`, or else for the admin.
  async signIn({ token, ...device } = DESKTOP) {
    const page = await this.newBrowser(device);
    await page.goto(`${this.url}/signin?code=${(await this.call(token ?? this.admin, "CreateSignIn")).code}`);
    await page.getByRole("button", { name: "Sign in" }).click();
    await page.locator("header").waitFor();
    return page;
  }

  // Opens a plain address, as a link in a chat does. The browser adds its key on the way.
  async open(page, address) {
    await page.goto(this.url + address, { waitUntil: "commit" });
    await page.locator("header").waitFor();
    await page.waitForLoadState();
  }

  async close() {
    // Chromium now and then never confirms that a context has closed. Such a context ends with the browser.
    const closed = Promise.all(this.contexts.map((context) => context.close()));
    await Promise.race([closed, setTimeout(CLOSE_TIMEOUT_MS, undefined, { ref: false })]);
    await Promise.all(this.children.map((child) => (child.kill("SIGKILL"), child.ended)));
    fs.rmSync(this.folder, { recursive: true });
  }
}

module.exports = { DESKTOP, PHONE, Stage, launch };
