// The real Vercel AI SDK, with a scripted model.

import assert from "node:assert/strict";
import { test } from "node:test";
import { generateText, stepCountIs, tool } from "ai";
import { MockLanguageModelV4 } from "ai/test";
import { Action } from "countersign";
import { gateTools, permitOf } from "countersign/ai";
import { z } from "zod";

import { brokerFor } from "./support.ts";

const inputSchema = z.object({ amount: z.number().max(500) });
const usage = { inputTokens: {}, outputTokens: {} };

/** Has the model call `refund`, and returns what it is told. */
async function run(refund, options = {}, abortSignal = undefined) {
  const call = { type: "tool-call", toolCallId: "c1", toolName: "refund", input: '{"amount":250}' };
  const step = (content, unified) => ({ content, finishReason: { unified }, usage, warnings: [] });
  const steps = [step([call], "tool-calls"), step([{ type: "text", text: "done" }], "stop")];
  const model = new MockLanguageModelV4({ doGenerate: async () => steps.shift() });
  const tools = gateTools({ refund: tool({ inputSchema, ...refund }) }, { context: "chat", ...options });
  await generateText({ model, tools, prompt: "go", stopWhen: stepCountIs(2), abortSignal });
  return JSON.stringify(model.doGenerateCalls[1].prompt.at(-1).content[0].output);
}

test("a tool of any shape runs with the edit, and the model is told", async (t) => {
  const broker = await brokerFor(t);
  broker.onPending((request) => broker.edit({ amount: 100 }, { request }));
  const paid = ({ amount }, execution) => `paid ${amount} under ${permitOf(execution).request.state}`;
  for (const refund of [
    { execute: paid },
    { execute: async (...call) => ({ said: paid(...call) }) },
    { execute: (...call) => [paid(...call)] },
    { execute: (...call) => [paid(...call)], toModelOutput: ({ output }) => ({ type: "text", value: output[0] }) },
    {
      async *execute(...call) {
        yield* ["starting", paid(...call)];
      },
    },
  ]) {
    const told = await run(refund);
    assert.match(told, /paid 100 under STATE_CLAIMED/);
    assert.match(told, /admin edited this action/);
  }
  assert.ok((await broker.requests()).every((request) => request.outcome.succeeded));
});

test("a refusal reaches the model, and the tool does not run", async (t) => {
  const broker = await brokerFor(t);
  const execute = t.mock.fn();
  broker.onPending((request) => broker.deny({ request, reason: "Wrong order." }));
  assert.match(await run({ execute }, { session: "denied" }), /Wrong order/);
  broker.onPending((request) => broker.edit({ amount: 501 }, { request }));
  assert.match(await run({ execute }), /cannot take/);

  const aborting = new AbortController();
  broker.onPending(() => aborting.abort());
  await assert.rejects(run({ execute }, { actions: { refund: () => Action.shell("pay") } }, aborting.signal));
  assert.equal((await broker.requests("STATE_CANCELLED"))[0].tool, "shell");

  await broker.stop();
  const warn = t.mock.method(console, "warn", () => undefined);
  const told = await run({ execute }, { reachWithinMs: 100 });
  assert.ok(told.includes("cannot be reached") && !told.includes(broker.url));
  assert.ok(warn.mock.calls[0].arguments[0].includes(broker.url));
  assert.equal(execute.mock.callCount(), 0);
});

test("a tool that cannot be gated must be named", () => {
  const tools = { search: tool({ inputSchema }) };
  assert.throws(() => gateTools(tools), /`search` cannot be gated/);
  assert.equal(gateTools(tools, { ungated: ["search"] }).search, tools.search);
});
