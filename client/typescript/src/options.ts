/** The circumstances of asking. */

import { variable } from "./config.ts";
import { ConfigError } from "./errors.ts";
import type * as v1 from "./v1.ts";
import { duration, type Request } from "./wire.ts";

export type Context = "cli" | "chat" | "cron" | "headless";

/** Times are in milliseconds. */
export interface Options {
  /** The conversation or job, by default `$COUNTERSIGN_SESSION`. Asking again in it rejoins an open request. */
  session?: string | undefined;
  /** Whether anyone is there to wait for: by default `$COUNTERSIGN_CONTEXT`, else `headless`. */
  context?: Context | undefined;
  /** Why, for the person who decides. */
  reason?: string | undefined;
  /** The same key names the same request, so people permit an action under it once at most. */
  key?: string | undefined;
  /** The chat that the asking came from, such as `slack:C0OPS/1712.0001`. By default `$COUNTERSIGN_REPLY_TO`. */
  replyTo?: string | undefined;
  /** The agent's own approvals switch is off, as `$COUNTERSIGN_YOLO` also says. Counts only where policy lets it. */
  wishesBypass?: boolean | undefined;
  /** The tool says that it changes nothing. Counts only for the tools in policy's `trust_read_only`. */
  readOnlyHint?: boolean | undefined;
  /** Lets people correct the arguments. It promises to act on the permit's `args`, and not on those asked for. */
  acceptEdits?: boolean | undefined;
  /** Your own data, which comes back with the request and in webhooks. It is not masked. */
  metadata?: Record<string, string> | undefined;
  /** The request expires after this long, if policy does not end it sooner. */
  timeoutMs?: number | undefined;
  /** The call stops waiting after this long, and leaves the request open. Zero does not wait. */
  patienceMs?: number | undefined;
  /** How long to try for a first answer. After that, the call rides out any outage until the request's deadline. */
  reachWithinMs?: number | undefined;
  /** Called when the call starts to wait for people. */
  onPending?: ((request: Request) => unknown) | undefined;
  /** Aborting it withdraws the request. */
  signal?: AbortSignal | undefined;
}

export function submission(options: Options): v1.SubmitRequest {
  const context = (options.context || variable("COUNTERSIGN_CONTEXT") || "headless").toUpperCase();
  if (context !== "CLI" && context !== "CHAT" && context !== "CRON" && context !== "HEADLESS") {
    throw new ConfigError("the context must be one of cli, chat, cron, headless");
  }
  if ([options.timeoutMs, options.patienceMs, options.reachWithinMs].some(Number.isNaN)) {
    throw new ConfigError("a time is not a number");
  }
  return {
    session: options.session || variable("COUNTERSIGN_SESSION"),
    context: `CONTEXT_${context}`,
    idempotency_key: options.key || newKey(),
    reason: options.reason,
    timeout: options.timeoutMs === undefined ? undefined : duration(options.timeoutMs),
    reply_to: options.replyTo || variable("COUNTERSIGN_REPLY_TO"),
    read_only_hint: options.readOnlyHint,
    wishes_bypass: options.wishesBypass || /^(1|true|yes|on)$/i.test(variable("COUNTERSIGN_YOLO")),
    accepts_edits: options.acceptEdits,
    wants_receipt: true,
    metadata: options.metadata,
  };
}

/** A version 7 UUID, which is the cheapest key for the broker to store. */
function newKey(): string {
  const time = Date.now().toString(16).padStart(12, "0");
  return `${time.slice(0, 8)}-${time.slice(8)}-7${crypto.randomUUID().slice(15)}`;
}
