import type { Connection } from "./connection.ts";
import { canonical } from "./hash.ts";
import { fromJson } from "./json.ts";
import type { Request } from "./wire.ts";

/** The broker's yes. `attempt` is empty for what was allowed at once. */
export interface Won {
  request: Request;
  args: string;
  receipt: string | undefined;
  attempt: string;
}

/** Permission to perform one action, now. Only the broker's yes makes one. */
export class Permit<Args extends object = Record<string, unknown>> {
  readonly request: Request;
  readonly #connection: Connection;
  readonly #won: Won;
  #isReported = false;

  constructor(connection: Connection, won: Won) {
    this.request = won.request;
    this.#connection = connection;
    this.#won = won;
  }

  /** The arguments to act on, with any edits. They have been through JSON, so a `Date` is text, and a whole number
   * past 2^53 is a bigint. This throws rather than round a fraction. */
  get args(): Args {
    const args = fromJson(this.#won.args) as Args;
    if (canonical(args) === canonical(this.#won.args)) return args;
    throw new RangeError("a number has more digits than JavaScript can hold; use `argsJson`");
  }

  /** The same as a JSON object, digit for digit. */
  get argsJson(): string {
    return this.#won.args;
  }

  /** Those of `args` that people changed. */
  get edits(): Partial<Args> {
    const changes = (this.request.edits ?? []).flatMap((edit) => Object.entries(edit.changes ?? {}));
    return Object.fromEntries(changes.map(([name, json]) => [name, fromJson(json)])) as Partial<Args>;
  }

  /** Tells a model what people changed. Empty if they changed nothing. */
  get note(): string {
    return (this.request.edits?.length && this.request.notice) || "";
  }

  /** For another service to `verify` within five minutes. */
  get receipt(): string {
    return this.#won.receipt ?? "";
  }

  /** Tells the broker how the action went. The first report stands, and a failure to send it is only logged. */
  async report(succeeded: boolean, { exitCode, detail }: { exitCode?: number; detail?: string } = {}): Promise<void> {
    const { id } = this.request;
    // What rules alone allowed has no request to keep an outcome.
    if (!id || this.#isReported) return;
    this.#isReported = true;
    const report = { id, outcome: { succeeded, exit_code: exitCode, detail }, attempt: this.#won.attempt };
    // The action has happened. Throwing would invite a caller to perform it again.
    await this.#connection.call("Report", report).catch((error: unknown) => {
      console.warn(`countersign: the outcome of request ${id} is not recorded: ${String(error)}`);
    });
  }
}
