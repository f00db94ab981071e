// The refund example in both languages, with a person in Chromium at the size of a phone.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { Action, gate } from "countersign";
import { chromium } from "playwright-core";

import { brokerFor, ROOT, start } from "./support.ts";

const { CHROMIUM, PYTHON, SCREENSHOTS } = process.env;
const PHONE = { viewport: { width: 375, height: 740 }, isMobile: true, hasTouch: true, deviceScaleFactor: 2 };
const python = (name) => [PYTHON, join(ROOT, `client/python/examples/${name}.py`)];
const typescript = (name) => [process.execPath, join(ROOT, `client/typescript/examples/${name}.ts`)];

async function phone(t, broker, colorScheme) {
  const args = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
  const browser = await chromium.launch({ executablePath: CHROMIUM, args, timeout: 120_000 });
  t.after(() => browser.close());
  const page = await browser.newPage({ ...PHONE, colorScheme });
  page.setDefaultTimeout(120_000);
  await page.goto(`${broker.url}/signin?code=${(await broker.admin.call("CreateSignIn", {})).code}`);
  await page.getByRole("button", { name: "Sign in" }).click();
  await page.waitForURL(`${broker.url}/`);
  const look = async (name) => {
    assert.ok(await page.evaluate("document.documentElement.scrollWidth <= 375"), `${name} is too wide`);
    if (SCREENSHOTS) await page.screenshot({ path: join(SCREENSHOTS, `${name}-${colorScheme}.png`), fullPage: true });
  };
  return { page, look };
}

// Each agent pays through the other language's service.
for (const [agentIn, paymentsIn, colorScheme] of [
  [python, typescript, "light"],
  [typescript, python, "dark"],
]) {
  test(`an agent in ${agentIn.name} asks for 250, a person makes it 100, and only that is paid`, async (t) => {
    const broker = await brokerFor(t);
    const run = ([program, ...words], ...more) => start(t, program, [...words, ...more], { cwd: broker.home });
    writeFileSync(join(broker.home, "keys.json"), await (await fetch(`${broker.url}/.well-known/jwks.json`)).text());
    const agent = run(agentIn("agent"), await run(paymentsIn("payments"), "keys.json").line());
    assert.match(await agent.line(), /^Waiting for/);

    const { page, look } = await phone(t, broker, colorScheme);
    await look("list");
    await page.getByRole("link", { name: "Refund 250 EUR to Ana Silva" }).click();
    await page.getByRole("heading", { name: "Refund 250 EUR to Ana Silva" }).waitFor();
    const labels = ["Customer", "Order", "Amount", "Message to the customer"];
    assert.deepEqual(await page.locator(".fields dt").allInnerTexts(), labels);
    assert.match(await page.locator(".fields dd").last().innerText(), /^Dear Ms Silva,\n\nWe are sorry/);
    await look("card");

    await page.getByText("Edit before approving").click();
    assert.equal(await page.getByRole("button", { name: "Approve once" }).count(), 0);
    for (const amount of ["100 EUR", "100"]) {
      await page.getByLabel("Amount").fill(amount);
      await look(amount === "100" ? "mistake" : "edit");
      await page.getByRole("button", { name: "Approve with these values" }).click();
      await page.getByText(amount === "100" ? "You approved this." : "must be a number").waitFor();
    }
    await page.getByRole("heading", { name: "Refund 100 EUR to Ana Silva" }).waitFor();
    await look("approved");

    const said = await Array.fromAsync(agent.lines);
    assert.equal(said[0], "250: refused, as the receipt is for another tool or other arguments");
    assert.equal(said[1], "Again: refused, as the receipt has been used");
    assert.match(said[2], /^The model is told: admin edited .* with amount = 100, and not/);
    assert.equal(said.at(-1), "paid 100 EUR to Ana Silva");
    assert.equal(await agent.code(), 0);
  });
}

test("a person asks for changes, and no value on the card is markup", async (t) => {
  const broker = await brokerFor(t);
  const markup = "</textarea></dd><dt>Amount</dt><img src=x>";
  const args = { amount: 250, customer: markup, message: `\n${markup}\nAmount: 5`, [markup]: "x".repeat(300) };
  const asking = gate(new Action("refund", args), { context: "chat", acceptEdits: true });
  const refused = assert.rejects(asking, { revise: true, message: /Only the lamp/ });
  const { page, look } = await phone(t, broker, "light");
  await page.goto(`${broker.url}/requests/${(await broker.nextPending()).id}?edit#answer`);
  assert.deepEqual([await page.locator(".fields dt").count(), await page.locator("main img").count()], [4, 0]);
  assert.equal(await page.getByLabel("Message to the customer").inputValue(), args.message);
  await look("markup");
  await page.getByRole("button", { name: "Ask for changes" }).click();
  await page.getByText("say what should change").waitFor();
  await page.getByPlaceholder("Reason").fill("Only the lamp.");
  await page.getByRole("button", { name: "Ask for changes" }).click();
  await page.getByText("You asked for changes.").waitFor();
  await refused;
});
