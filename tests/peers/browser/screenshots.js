// Fills a broker with made-up requests, and takes pictures of the inbox. `desktop-request.png` is docs/inbox.png.
"use strict";

const path = require("node:path");
const { DESKTOP, PHONE, Stage, launch } = require("./stage.js");

const POLICY = `
approvers = ["sre"]
[people.ana]
groups = ["sre"]
[people.ben]
groups = ["sre"]

[[rule]]
name = "production changes"
run = ["kubectl apply", "helm upgrade"]
verdict = "ask"
message = "Changes to production need two of SRE."
quorum = 2
`;
// Nobody follows the link to the provider.
const SETTINGS = `public_url = "http://127.0.0.1"\n[oidc]\nissuer = "http://127.0.0.1"\nclient_id = "countersign"`;
const PATCH = `--- a/src/retry.py
+++ b/src/retry.py
@@ -12,5 +12,6 @@ def charge(order):
     for attempt in range(ATTEMPTS):
-        time.sleep(1)
+        time.sleep(min(2**attempt, 30))
+        log.info("retrying %s", order.id)
         if gateway.charge(order):
             return True
`;

async function fill(stage) {
  const [ana, ben] = [await stage.token("ana", "PERSON"), await stage.token("ben", "PERSON")];
  const deploy = { token: await stage.token("deploy-shop", "AGENT"), site: "prod-eu", cwd: "/srv/shop", session: "incident-4127" };
  const coder = { token: await stage.token("coder", "AGENT"), site: "laptop", cwd: "/work/shop", session: "retries" };
  const vote = (token, id, decision, more) => stage.call(token, "Vote", { id, decision: `DECISION_${decision}`, ...more });
  await stage.ask("shell", { command: "git status" }, coder);
  await vote(ana, await stage.ask("shell", { command: "npm run build" }, coder), "APPROVE", { scope: "SCOPE_ALWAYS" });
  const denied = await stage.ask("shell", { command: "git push --force origin main" }, coder);
  await vote(ana, denied, "DENY", { reason: "Use a branch." });
  await stage.ask("shell", { command: "terraform apply" }, { ...deploy, context: "CONTEXT_HEADLESS" });

  const command = "kubectl -n shop get pods | grep checkout &&\n  helm upgrade checkout ./chart -n shop --set tag=2.14.1";
  const reason = "Checkout has returned 502s since 2.15.0 went out. This goes back to 2.14.1, the last healthy release.";
  const request = await stage.ask("shell", { command }, { ...deploy, reason });
  await vote(ben, request, "APPROVE");
  const patch = await stage.ask("patch", { patch: PATCH }, { ...coder, timeout: "100s" });
  const refund = { order: "A-20931", amount: { value: 12900, currency: "EUR" }, items: ["SKU-118", "SKU-204"] };
  const tree = await stage.ask("mcp.billing.refund", refund, deploy);

  const runner = await stage.token("nightly", "CRON");
  const at = (hours) => new Date(Date.now() + hours * 3600000);
  const job = (name, schedule, hours) => ({ name, schedule, time_zone: "Europe/Berlin", start_deadline: "60s", next_time: at(hours) });
  await stage.call(runner, "DeclareJobs", { source: "here", jobs: [job("backup", "0 * * * *", 1), job("report", "30 6 * * 1", 50)], read_time: at(-9) });
  for (const [index, state] of ["SUCCEEDED", "FAILED", "SUCCEEDED"].entries()) {
    const slot = { name: { job: "backup", schedule_time: at(index - 2) }, holder: "one" };
    await stage.call(runner, "TakeSlot", { ...slot, lease: "600s", runner_site: "prod-eu", next_time: at(1) });
    await stage.call(runner, "EndSlot", { ...slot, state: `SLOT_STATE_${state}`, exit_code: Number(state === "FAILED") });
  }
  const requests = Object.entries({ request, patch, tree }).map(([name, id]) => [name, `/requests/${id}`]);
  const sections = ["review", "history", "grants", "cron", "overview"].map((name) => [name, `/${name}`]);
  await stage.call(ana, "SetYolo", { agent: "coder", session: "retries", duration: "3600s" });
  const others = {
    runs: "/cron/runs?agent=nightly&job=backup",
    filtered: "/history?agent=coder&session=retries",
    conversation: "/conversation?agent=coder&session=retries",
    next: `/requests/${tree}?after=${denied}`,
    terminal: `/terminal/${"5e1f".repeat(16)}`,
  };
  return { token: ana, pages: [["pending", "/"], ...requests, ...sections, ...Object.entries(others)] };
}

async function main(folder) {
  const browser = await launch();
  const stage = await Stage.start(browser, { policy: POLICY, settings: SETTINGS });
  try {
    const { token, pages } = await fill(stage);
    const dark = { colorScheme: "dark" };
    const devices = { desktop: DESKTOP, phone: PHONE, "dark-desktop": { ...DESKTOP, ...dark }, "dark-phone": { ...PHONE, ...dark } };
    for (const [device, options] of Object.entries(devices)) {
      const stranger = await stage.newBrowser(options);
      await stranger.goto(stage.url);
      await stranger.screenshot({ path: path.join(folder, `${device}-sign-in.png`) });
      const page = await stage.signIn({ token, ...options });
      for (const [name, address] of pages) {
        await stage.open(page, address);
        await page.screenshot({ path: path.join(folder, `${device}-${name}.png`), caret: "initial" });
      }
    }
  } finally {
    await stage.close();
    await browser.close();
  }
}

main(process.argv[2]);
