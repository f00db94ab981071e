import { host } from "#host";
import type { Action } from "./action.ts";
import { ask, claim } from "./asking.ts";
import type { Settings } from "./config.ts";
import { Connection } from "./connection.ts";
import type { Options } from "./options.ts";
import { Permit } from "./permit.ts";
import { refusalFor } from "./refusal.ts";
import type { Call, Input, Output } from "./wire.ts";

/** Calls a broker as one caller. It needs no closing. */
export class Client {
  readonly #connection: Connection;

  /** On Node.js, what is not given is found as the command line finds it. Throws `ConfigError`. */
  constructor(settings: Settings = {}) {
    this.#connection = new Connection(host.discover(settings));
  }

  /** Asks, waits for people if policy wants them, and claims the approval. Throws `Refusal` otherwise. */
  async gate<Args extends object>(action: Action<Args>, options: Options = {}): Promise<Permit<Args>> {
    return new Permit(this.#connection, await ask(this.#connection, action, options));
  }

  /** Spends an approval by presenting its action again. Throws `Refusal` otherwise. */
  async claim<Args extends object>(
    id: string,
    action: Action<Args>,
    { acceptEdits }: Pick<Options, "acceptEdits"> = {},
  ): Promise<Permit<Args>> {
    try {
      return new Permit(this.#connection, await claim(this.#connection, action, { id, accepts_edits: acceptEdits }));
    } catch (error) {
      throw refusalFor(error);
    }
  }

  /** The keys that `verify` takes. Keep them, and fetch them again for a key that they lack. */
  async receiptKeys(): Promise<string> {
    return (await this.call("GetReceiptKeys", {})).jwks ?? "";
  }

  /** Makes any call of the API, or throws `Rejected` or `Unreachable`. Turn `retry` off if it is not safe to repeat. */
  call<C extends Call>(call: C, input: Input<C>, { retry = true } = {}): Promise<Output<C>> {
    return this.#connection.call(call, input, { retry });
  }
}

export interface GateOptions extends Options {
  client?: Client | undefined;
}

/** As `Client.gate`. Without a client it finds the broker anew, and a bad configuration is a `Refusal` too. */
export async function gate<Args extends object>(
  action: Action<Args>,
  options: GateOptions = {},
): Promise<Permit<Args>> {
  try {
    return await (options.client ?? new Client()).gate(action, options);
  } catch (error) {
    throw refusalFor(error);
  }
}
