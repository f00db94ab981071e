/** Submit, wait, claim. */

import { host } from "#host";
import type { Action } from "./action.ts";
import type { Connection, Trying } from "./connection.ts";
import { CountersignError, messageOf, Rejected } from "./errors.ts";
import type * as v1 from "./v1.ts";
import { type Options, submission } from "./options.ts";
import type { Won } from "./permit.ts";
import { Refusal, refusalFor, refusalOf, uncheckable } from "./refusal.ts";
import { duration, type Request, requestOf } from "./wire.ts";

/** Allowed past a deadline for the broker's own word on it to arrive. */
const GRACE = 2000;
/** Short enough for the proxies that cut a silent call. */
const WAIT_MAX = 25_000;
const WAIT_MIN = 200;
/** The broker asks again when an answer raises a new question, as a link does. */
const ROUNDS_MAX = 8;

export async function ask(connection: Connection, action: Action<object>, options: Options): Promise<Won> {
  const { timeoutMs = Infinity, patienceMs = Infinity } = options;
  const limit = performance.now() + Math.min(Math.max(0, timeoutMs) + WAIT_MIN * 5, Math.max(0, patienceMs));
  for (;;) {
    try {
      return await new Asking(connection, action, options, limit).run();
    } catch (error) {
      // Another caller that had rejoined the request won it, so this one needs its own.
      if (!(error instanceof Refusal) || error.kind !== "spent" || options.key) throw error;
    }
  }
}

export async function claim(
  connection: Connection,
  action: Action<object>,
  terms: Pick<v1.ClaimRequest, "id" | "context" | "accepts_edits">,
  trying: Trying = {},
): Promise<Won> {
  const claiming = { ...terms, action: await stated(action), attempt: crypto.randomUUID(), wants_receipt: true };
  let claimed;
  try {
    claimed = await looking(claiming.action, () => connection.call("Claim", claiming, trying));
  } catch (error) {
    if (!(error instanceof Rejected) || !["not_approved", "spent"].includes(error.reason)) throw error;
    throw refusalOf(requestOf(await connection.call("GetRequest", { id: terms.id }, trying)));
  }
  const request = requestOf(claimed);
  if (claimed.permitted !== true || request.state !== "STATE_CLAIMED") throw refusalOf(request);
  return { request, args: claimed.args || action.args, receipt: claimed.receipt, attempt: claiming.attempt };
}

async function stated({ tool, args, place }: Action<object>): Promise<v1.Action> {
  try {
    return { tool, args, ...(await host.locate(place)), observes: !!host.observe && place.observes !== false };
  } catch (error) {
    throw uncheckable(`its directory cannot be found: ${messageOf(error)}`);
  }
}

/** Calls until the broker has no more questions about the disk, and adds each answer to `action`. */
async function looking<T extends { looks?: v1.Look[] }>(action: v1.Action, call: () => Promise<T>): Promise<T> {
  for (let round = 0; round < ROUNDS_MAX; round++) {
    const answer = await call();
    if (!answer.looks?.length || !host.observe) return answer;
    action.observations = [...(action.observations ?? []), ...(await host.observe(answer.looks))];
  }
  throw uncheckable(`its paths raise more than ${ROUNDS_MAX} rounds of questions about the disk`);
}

class Asking {
  readonly #connection: Connection;
  readonly #action: Action<object>;
  readonly #options: Options;
  readonly #limit: number;
  #submit: v1.SubmitRequest | undefined;
  #request: Request | undefined;

  constructor(connection: Connection, action: Action<object>, options: Options, limit: number) {
    this.#connection = connection;
    this.#action = action;
    this.#options = options;
    this.#limit = limit;
  }

  async run(): Promise<Won> {
    try {
      return await this.#settle();
    } catch (error) {
      const isAborted = this.#options.signal?.aborted;
      if (error instanceof CountersignError && !isAborted) throw refusalFor(error, this.#request);
      // The caller has gone, or its hook threw: nobody is left to act on an approval. If this fails, it expires.
      await this.#withdraw().catch(() => undefined);
      const message = "The request was cancelled. Do not perform the action.";
      throw isAborted ? new Refusal(message, "cancelled", this.#request) : error;
    }
  }

  async #settle(): Promise<Won> {
    const { signal, reachWithinMs } = this.#options;
    const action = await stated(this.#action);
    signal?.throwIfAborted();
    const submit = (this.#submit = { ...submission(this.#options), action });
    const deadline = reachWithinMs === undefined ? undefined : this.#within(reachWithinMs);
    const trying = { deadline, limit: this.#within(Infinity), signal };
    const submitted = await looking(action, () => this.#connection.call("Submit", submit, trying));
    let request = (this.#request = requestOf(submitted));
    signal?.throwIfAborted();
    if (submitted.permitted === true && request.state === "STATE_ALLOWED") {
      return { request, args: this.#action.args, receipt: submitted.receipt, attempt: "" };
    }
    if (!submitted.deferred) request = await this.#wait(request, submitted.cursor);
    if (request.state !== "STATE_APPROVED") throw refusalOf(request);
    const terms = { id: request.id, context: submit.context, accepts_edits: submit.accepts_edits };
    return claim(this.#connection, this.#action, terms, this.#tryingFor(request));
  }

  /** Returns a pending request only at the caller's limit. */
  async #wait(request: Request, cursor: v1.Cursor | undefined): Promise<Request> {
    const goesOn = (): boolean => request.state === "STATE_PENDING" && performance.now() < this.#limit;
    // Worked out for each try, so that one made after an outage still ends in time.
    const waiting = (): v1.WaitRequest => {
      const timeout = Math.min(Math.max(timeLeft(request), WAIT_MIN), WAIT_MAX, this.#limit - performance.now());
      return { id: request.id, timeout: duration(timeout), min_cursor: cursor };
    };
    // A hook that throws ends the wait, and one that never settles does not hold it up.
    const told = Promise.resolve(goesOn() ? this.#options.onPending?.(request) : undefined);
    const failure = told.then(() => new Promise<never>(() => undefined));
    failure.catch(() => undefined);
    while (goesOn()) {
      const answer = this.#connection.call("Wait", waiting, this.#tryingFor(request));
      request = this.#request = requestOf(await Promise.race([failure, answer]));
    }
    return request;
  }

  async #withdraw(): Promise<void> {
    const deadline = performance.now() + GRACE;
    if (this.#submit && !this.#request) {
      // It may have arrived, and its key tells which request that made.
      this.#request = requestOf(await this.#connection.call("Submit", this.#submit, { deadline, retry: false }));
    }
    if (this.#request?.state === "STATE_PENDING" || this.#request?.state === "STATE_APPROVED") {
      this.#request = requestOf(await this.#connection.call("Cancel", { id: this.#request.id }, { deadline }));
    }
  }

  /** A call about an open request rides out any outage until the request's deadline. */
  #tryingFor(request: Request): Trying {
    return { deadline: this.#within(timeLeft(request) + GRACE), signal: this.#options.signal };
  }

  /** So long from now, or just after the caller's own limit if that comes first. */
  #within(milliseconds: number): number {
    const now = performance.now();
    return Math.min(now + milliseconds, Math.max(now, this.#limit) + GRACE);
  }
}

function timeLeft(request: Request): number {
  return Math.max(0, Date.parse(request.deadline ?? "") - Date.now() || 0);
}
