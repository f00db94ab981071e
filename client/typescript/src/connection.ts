/** Calls to a broker, or to whichever of several answers. */

import { host } from "#host";
import { type Config, variable } from "./config.ts";
import { messageOf, Rejected, Unreachable } from "./errors.ts";
import type { Call, Input, Output } from "./wire.ts";

/** How long a call keeps trying unless told otherwise: enough for a broker to restart. */
const REACH_WITHIN = 5000;
/** The same, once a broker has said that it is not ready: enough for NATS to elect a leader. */
const READY_WITHIN = 15_000;
const SILENCE_MAX = 30_000;
const SILENCE_BEFORE_MOVING_ON = 2000;

/** Times are those of `performance.now()`. */
export interface Trying {
  /** In place of the usual time. */
  deadline?: number | undefined;
  /** Never to be passed. */
  limit?: number;
  retry?: boolean;
  signal?: AbortSignal | undefined;
}

export class Connection {
  readonly #config: Config;
  #failures = 0;

  constructor(config: Config) {
    this.#config = config;
  }

  /** A function makes the input afresh for each try. */
  async call<C extends Call>(call: C, input: Input<C> | (() => Input<C>), trying: Trying = {}): Promise<Output<C>> {
    const { limit = Infinity, retry = true, signal } = trying;
    const within = (usual: number): number => Math.min(limit, trying.deadline ?? performance.now() + usual);
    const [brokers, ifUnready] = [this.#config.origins.length, within(READY_WITHIN)];
    let deadline = within(retry ? REACH_WITHIN : SILENCE_MAX);
    let silenceMax = retry && brokers > 1 ? SILENCE_BEFORE_MOVING_ON : SILENCE_MAX;
    for (let tries = 1; ; tries++) {
      const message = typeof input === "function" ? input() : input;
      const [failures, origin] = [this.#failures, this.#config.origins[this.#failures % brokers]];
      const timeout = Math.min(deadline - performance.now(), heldFor(call, message) + silenceMax);
      try {
        return await this.#post(`${origin}/v1/${call}`, message, timeout, signal);
      } catch (error) {
        signal?.throwIfAborted();
        const reason = error instanceof Rejected ? error.reason : "";
        if (!["", "unavailable", "busy"].includes(reason)) throw error;
        // Of the calls that fail together, only the first moves on.
        if (reason !== "busy" && failures === this.#failures) this.#failures++;
        if (reason === "unavailable") deadline = ifUnready;
        if (retry && tries % brokers === 0) {
          // The brokers may be only slow. The pause is spread out, so that a fleet does not return all at once.
          silenceMax = Math.min(silenceMax * 2, SILENCE_MAX);
          const pause = 20 * 2 ** Math.min(tries / brokers, 4) * (1 + Math.random());
          await new Promise((resolve) =>
            setTimeout(resolve, Math.max(0, Math.min(pause, deadline - performance.now()))),
          );
        }
        if (!retry || performance.now() >= deadline) {
          throw new Unreachable(`the broker at ${origin} did not answer: ${messageOf(error)}`);
        }
      }
    }
  }

  async #post(url: string, message: object, timeout: number, caller?: AbortSignal): Promise<object> {
    caller?.throwIfAborted();
    const traceparent = variable("TRACEPARENT");
    const headers = {
      authorization: `Bearer ${this.#config.token()}`,
      "content-type": "application/json",
      ...(/^[0-9a-f-]+$/.test(traceparent) && { traceparent }),
    };
    const stopping = new AbortController();
    const stop = (): void => stopping.abort();
    const timer = setTimeout(stop, Math.max(timeout, 1));
    caller?.addEventListener("abort", stop);
    try {
      const post = { headers, body: JSON.stringify(message), signal: stopping.signal };
      const { status, text } = await host.post(url, post, this.#config);
      const answer = JSON.parse(text.startsWith("{") ? text : "null") as Record<string, unknown> | null;
      if (answer && status === 200) return answer;
      if (typeof answer?.reason === "string" && typeof answer.code === "number") {
        throw new Rejected(String(answer.message), answer.reason);
      }
      throw new Error(`something else answered, with status ${status}`);
    } finally {
      clearTimeout(timer);
      caller?.removeEventListener("abort", stop);
    }
  }
}

/** How long the broker may rightly say nothing. */
function heldFor(call: Call, message: object): number {
  return call === "Wait" ? 1000 * (parseFloat((message as Input<"Wait">).timeout ?? "30s") + 1) : 0;
}
