import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { Broker } from "countersign/testing";

export const ROOT = join(import.meta.dirname, "../../..");
export const REFUNDS = readFileSync(join(ROOT, "client/examples/refunds.toml"), "utf8");

export async function brokerFor(t, policy = REFUNDS) {
  const broker = await Broker.start(policy);
  t.after(() => broker.close());
  return broker;
}

/** A program that ends with the test. `line` gives its next line of output. */
export function start(t, program, words, options = {}) {
  const child = spawn(program, words, { stdio: ["ignore", "pipe", "inherit"], ...options });
  const [ended, lines] = [once(child, "exit"), createInterface(child.stdout)[Symbol.asyncIterator]()];
  t.after(() => child.kill("SIGKILL") && ended);
  return { code: async () => (await ended)[0], line: async () => (await lines.next()).value, lines };
}

export function examples(page) {
  const text = readFileSync(join(ROOT, page), "utf8");
  return Array.from(text.matchAll(/^```typescript\n(.*?)^```/gms), ([, code]) => code);
}
