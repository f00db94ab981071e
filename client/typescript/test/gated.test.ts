import assert from "node:assert/strict";
import { test } from "node:test";
import { inspect } from "node:util";
import { Action, gate, gated, verify } from "countersign";
import { Broker } from "countersign/testing";
import { createRemoteJWKSet, jwtVerify } from "jose";

import { brokerFor, REFUNDS } from "./support.ts";

const chat = { context: "chat" };

test("a function runs with the edited arguments, and its result tells the model", async (t) => {
  const broker = await brokerFor(t);
  broker.onPending((request) => broker.edit({ amount: 100 }, { request }));
  const asked = { order: 2n ** 64n, amount: 250n, at: new Date(0) };
  const refund = gated("refund", (args, permit) => ({ args, permit }), chat);
  const { args, permit, countersign } = await refund(asked);
  assert.deepEqual(args, { ...asked, amount: 100n });
  assert.deepEqual([permit.args.order, permit.edits], [asked.order, { amount: 100 }]);
  assert.match(countersign, /admin edited .* amount = 100/);
  assert.equal((await broker.request(permit.request.id)).outcome.succeeded, true);
  assert.match(await gated("refund", ({ amount }) => `paid ${amount}`, chat)(asked), /edited[^]*\n\npaid 100$/);
  assert.deepEqual(await gated("refund", () => [1], { ...chat, tell: (list) => [...list, 2] })(asked), [1, 2]);

  const keys = new URL("/.well-known/jwks.json", broker.url);
  const { payload } = await jwtVerify(permit.receipt, createRemoteJWKSet(keys), { issuer: "countersign" });
  assert.equal((await verify(permit.receipt, "refund", args, await (await fetch(keys)).json())).id, payload.jti);
  assert.doesNotMatch(inspect([permit, new Action("t", { secret: "hunter2" })], { depth: 9 }), /hunter2|eyJ/);
});

test("a function does not run with arguments that are not those permitted", async (t) => {
  const broker = await brokerFor(t);
  const refund = gated("refund", () => assert.fail("it ran"), chat);
  broker.onPending((request) => broker.edit({ amount: 99.5 }, { request }));
  await assert.rejects(refund({ amount: 250n }), { kind: "failed", message: /cannot take/ });
  broker.onPending((request) => broker.edit({ amount: "0.1000000000000000000001" }, { request }));
  await assert.rejects(refund({ amount: 250 }), { kind: "failed", message: /cannot take/ });

  const asked = { amount: 250, lines: [1] };
  broker.onPending((request) => asked.lines.push(2) && broker.approve({ request }));
  await assert.rejects(refund(asked), { kind: "failed", message: /changed while it waited/ });
  for (const hidden of [
    new Map([[1, 2]]),
    new Set([1]),
    NaN,
    () => 1,
    /a/,
    new URLSearchParams(),
    Object.create({ hidden: 1 }),
  ]) {
    await assert.rejects(refund({ amount: 1, hidden }), { kind: "failed", message: /cannot be written as JSON/ });
  }
});

test("a function has its own copy of what was permitted, and no number is rounded", async (t) => {
  const broker = await brokerFor(t);
  broker.onPending((request) => broker.approve({ request }));
  const asked = { amount: 250, lines: [1] };
  const refund = gated("refund", (args) => asked.lines.push(2) && args, chat);
  assert.deepEqual(await refund(asked, { context: undefined }), { amount: 250, lines: [1] });

  broker.onPending((request) => broker.edit({ amount: "99.999999999999999999" }, { request }));
  const onPending = () => new Promise(() => undefined);
  const permit = await gate(new Action("refund", asked), { ...chat, acceptEdits: true, onPending });
  assert.throws(() => permit.args, /more digits/);
});

test("an action of the caller's own cannot be edited, and a failure is reported", async (t) => {
  const broker = await brokerFor(t);
  const action = ({ cents }) => new Action("refund", { amount: cents / 100 });
  const running = gated("pay", () => Promise.reject(new RangeError("secret")), { ...chat, action })({ cents: 9000 });
  const failed = assert.rejects(running, RangeError);
  await assert.rejects(broker.edit({ amount: 1 }), { reason: "edit_refused" });
  const { id } = await broker.approve();
  await failed;
  assert.deepEqual((await broker.request(id)).outcome, { succeeded: false, detail: "RangeError" });
});

test("a hook that throws withdraws the request, and a bad setting refuses", async (t) => {
  const broker = await brokerFor(t);
  const onPending = () => Promise.reject(new RangeError());
  await assert.rejects(gate(new Action("deploy"), { ...chat, onPending }), RangeError);
  assert.equal((await broker.requests("STATE_CANCELLED")).length, 1);
  for (const options of [{ context: "chatt" }, { ...chat, timeoutMs: NaN }]) {
    await assert.rejects(gate(new Action("deploy"), options), { kind: "failed" });
  }
  process.env.COUNTERSIGN_URL = "broker:7744";
  await assert.rejects(gate(new Action("deploy")), (refusal) => /must look like/.test(refusal.error.message));
});

test("the test broker gathers a quorum, lists, denies, and reports what went wrong", async (t) => {
  const broker = await brokerFor(t, `approvers = ["ana", "ben", "cy"]\nquorum = 2\n${REFUNDS}`);
  const first = gate(new Action("refund", { amount: 250 }), { ...chat, acceptEdits: true });
  assert.equal((await broker.edit({ amount: 30 }, { by: "cy" })).state, "STATE_PENDING");
  await broker.approve();
  assert.deepEqual((await first).args, { amount: 30 });
  const second = assert.rejects(gate(Action.program(["rm", "it's"]), chat), { kind: "denied", revise: true });
  await broker.deny({ reason: "Less.", revise: true });
  await second;
  const [refund, shell] = await broker.requests();
  assert.deepEqual([refund.card.fields[0].was, shell.card.body], ["250", `rm 'it'"'"'s'`]);

  await assert.rejects(Broker.start("quorom = 2"), /quorom/);
  const other = await Broker.start();
  other.onPending(() => assert.fail("unexpected"));
  await assert.rejects(gate(new Action("deploy"), chat), { kind: "cancelled" });
  await assert.rejects(other.close(), /unexpected/);
  assert.equal(process.env.COUNTERSIGN_URL, broker.url);
});
