/** For testing gated code against a real broker, with any test runner on Node.js. */

import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout } from "node:timers/promises";

import { Client } from "./client.ts";
import { variable } from "./config.ts";
import { ConfigError } from "./errors.ts";
import type * as v1 from "./v1.ts";
import { type Request, requestOf } from "./wire.ts";

const POLL_EVERY = 20;

export interface Answer {
  /** By default the next that is pending. */
  request?: Request | undefined;
  /** By default someone who may vote on it, or however many an approval takes. */
  by?: string | undefined;
}

/** A broker in a temporary folder and on loopback. It is `$COUNTERSIGN_BIN`, or `countersign` on the PATH. */
export class Broker {
  url = "http://127.0.0.1:0";
  /** The agent `local`. */
  token = "";
  readonly home: string;
  readonly #tokens = new Map<string, string>();
  readonly #failures: unknown[] = [];
  #variablesBefore: Partial<Record<string, string>> = {};
  #process: ChildProcess | undefined;
  #answer: ((request: Request) => unknown) | undefined;
  #answering: Promise<void> | undefined;

  private constructor(home: string) {
    this.home = home;
  }

  /** `policy` is TOML. Until `close`, the environment leads this process and its children to this broker alone. */
  static async start(policy = ""): Promise<Broker> {
    const broker = new Broker(await mkdtemp(join(tmpdir(), "countersign-")));
    await writeFile(join(broker.home, "policy.toml"), policy);
    await broker.restart().catch(async (error: unknown) => {
      await rm(broker.home, { recursive: true });
      throw error;
    });
    const token = async (name: string): Promise<string> => (await readFile(join(broker.home, name), "utf8")).trim();
    broker.#tokens.set("admin", await token("admin.token"));
    broker.token = await token("agent.token");
    const { home: COUNTERSIGN_HOME, url: COUNTERSIGN_URL, token: COUNTERSIGN_TOKEN } = broker;
    broker.#variablesBefore = replaceVariables({ COUNTERSIGN_HOME, COUNTERSIGN_URL, COUNTERSIGN_TOKEN });
    return broker;
  }

  get admin(): Client {
    return new Client({ url: this.url, token: this.#tokens.get("admin") });
  }

  /** At the same address, and with the same requests. */
  async restart(): Promise<void> {
    await this.stop();
    const words = ["serve", "--json", "--listen", new URL(this.url).host];
    const env = { COUNTERSIGN_HOME: this.home, PATH: process.env.PATH };
    const child = spawn(variable("COUNTERSIGN_BIN") || "countersign", words, { env });
    await once(child, "spawn").catch(() => {
      throw new ConfigError("install the program `countersign`, or set COUNTERSIGN_BIN to its path");
    });
    let log = "";
    child.stderr.on("data", (chunk: Buffer) => (log = (log + chunk.toString()).slice(-4096)));
    const ended = once(child, "close").then(() => ["{}"]);
    const [line] = (await Promise.race([once(createInterface(child.stdout), "line"), ended])) as [string];
    const { url } = JSON.parse(line) as { url?: string };
    if (!url) throw new ConfigError(`the broker did not start: ${await ended.then(() => log)}`);
    [this.url, this.#process] = [url, child];
  }

  /** To see what your code does without a broker. */
  async stop(): Promise<void> {
    const child = this.#process;
    this.#process = undefined;
    if (child?.kill("SIGKILL")) await once(child, "exit");
  }

  /** Oldest first, with their cards. What rules alone allowed leaves no request. */
  async requests(...states: v1.State[]): Promise<Request[]> {
    const found: Request[] = [];
    let page: v1.ListRequestsResponse = {};
    do {
      page = await this.admin.call("ListRequests", { states, page_token: page.next_page_token });
      for (const { id = "" } of page.requests ?? []) found.push(await this.request(id));
    } while (page.next_page_token);
    return found;
  }

  async request(id: string): Promise<Request> {
    return requestOf(await this.admin.call("GetRequest", { id }));
  }

  /** The oldest pending request. It waits for one. */
  async nextPending(timeoutMs = 60_000): Promise<Request> {
    for (const until = performance.now() + timeoutMs; performance.now() < until; await setTimeout(POLL_EVERY)) {
      const [oldest] = await this.requests("STATE_PENDING");
      if (oldest) return oldest;
    }
    throw new Error("no request is pending; is the context `chat` or `cli`?");
  }

  async approve({ request, by }: Answer = {}): Promise<Request> {
    request = await (request ? this.request(request.id) : this.nextPending());
    if (by) return this.#vote({ request, by }, { decision: "DECISION_APPROVE" });
    while (nextVoter(request)) request = await this.#vote({ request }, { decision: "DECISION_APPROVE" });
    return request;
  }

  /** Changes arguments, and approves the result. */
  async edit(changes: Record<string, string | number | bigint | boolean>, answer: Answer = {}): Promise<Request> {
    const edits = Object.fromEntries(Object.entries(changes).map(([name, value]) => [name, String(value)]));
    const request = await this.#vote(answer, { decision: "DECISION_APPROVE", edits });
    return answer.by ? request : this.approve({ request });
  }

  /** With `revise`, it asks for the changes that `reason` states. */
  deny({ reason, revise, ...answer }: Answer & { reason?: string; revise?: boolean } = {}): Promise<Request> {
    return this.#vote(answer, { decision: "DECISION_DENY", reason, revise });
  }

  /** From now on, calls `answer` for each request that waits. If it throws, the request is withdrawn and `close` throws. */
  onPending(answer: (request: Request) => unknown): void {
    this.#answer = answer;
    this.#answering ??= this.#answerAll().catch((error: unknown) => void this.#failures.push(error));
  }

  async close(): Promise<void> {
    this.#answer = undefined;
    await this.#answering;
    await this.stop();
    await rm(this.home, { recursive: true, force: true });
    replaceVariables(this.#variablesBefore);
    if (this.#failures.length) throw this.#failures[0];
  }

  async #answerAll(): Promise<void> {
    for (const answered = new Set<string>(); this.#answer; await setTimeout(POLL_EVERY)) {
      const pending = this.#process ? await this.requests("STATE_PENDING") : [];
      for (const request of pending.filter(({ id }) => !answered.has(id))) {
        answered.add(request.id);
        try {
          await this.#answer?.(request);
        } catch (error) {
          this.#failures.push(error);
          await this.admin.call("Cancel", { id: request.id });
        }
      }
    }
  }

  async #vote(answer: Answer, vote: v1.VoteRequest): Promise<Request> {
    const request = answer.request ?? (await this.nextPending());
    const name = answer.by ?? nextVoter(request) ?? "admin";
    if (!this.#tokens.has(name)) {
      this.#tokens.set(name, (await this.admin.call("CreateToken", { name, role: "ROLE_PERSON" })).secret ?? "");
    }
    const person = new Client({ url: this.url, token: this.#tokens.get(name) });
    return requestOf(await person.call("Vote", { id: request.id, edits_seen: request.edits?.length, ...vote }));
  }
}

function nextVoter({ state, votes = [], requirements = [] }: Request): string | undefined {
  const waitedFor = requirements.flatMap(({ voters = [], quorum = 1 }) => {
    const others = voters.filter((voter) => !votes.some((vote) => vote.person === voter));
    return voters.length - others.length < quorum ? others : [];
  });
  return state === "STATE_PENDING" ? waitedFor[0] : undefined;
}

/** Returns those that it removed. */
function replaceVariables(variables: Partial<Record<string, string>>): Partial<Record<string, string>> {
  const before = Object.entries(process.env).filter(([name]) => /^COUNTERSIGN_(?!BIN$)/.test(name));
  for (const [name] of before) Reflect.deleteProperty(process.env, name);
  Object.assign(process.env, variables);
  return Object.fromEntries(before);
}
