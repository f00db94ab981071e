// Lets the conformance suite drive this SDK: one JSON command a line, and one answer a line.

import { createInterface } from "node:readline";
import { Action, actionHash, Client, InvalidReceipt, Refusal, verify } from "countersign";

const client = new Client();
const say = (answer) => console.log(JSON.stringify(answer));

function permitFor({ op, id, tool, args, cwd, home, context, session, key, metadata, ...rest }) {
  const action = new Action(tool, args, { project: cwd, cwd, home });
  if (op === "claim") return client.claim(id, action, { acceptEdits: rest.accept_edits });
  const cancelling = new AbortController();
  return client.gate(action, {
    ...{ context, session, key, metadata, acceptEdits: rest.accept_edits, signal: cancelling.signal },
    ...{ timeoutMs: rest.timeout_ms, patienceMs: rest.patience_ms, reachWithinMs: rest.reach_within_ms },
    onPending(request) {
      say({ pending: request.id });
      if (rest.cancel) cancelling.abort();
    },
  });
}

async function answer(command) {
  const { op, receipt, tool, args, keys } = command;
  if (op === "keys") return { keys: await client.receiptKeys() };
  if (op === "hash") return { hash: await actionHash(tool, args) };
  if (op === "verify") {
    const { id, agent, voters } = await verify(receipt, tool, args, keys);
    return { kind: "valid", id, agent, voters };
  }
  const permit = await permitFor(command);
  await permit.report(true);
  return { kind: "permit", id: permit.request.id, args: permit.argsJson, receipt: permit.receipt };
}

for await (const line of createInterface(process.stdin)) {
  try {
    say(await answer(JSON.parse(line)));
  } catch (error) {
    if (error instanceof InvalidReceipt) say({ kind: error.kind });
    else if (!(error instanceof Refusal)) throw error;
    else say({ ...error, id: error.request?.id ?? "", message: error.message });
  }
}
