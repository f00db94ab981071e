/** Anything but permission, and the words for it. */

import { CountersignError, Rejected, Unreachable } from "./errors.ts";
import type * as v1 from "./v1.ts";
import type { Request } from "./wire.ts";

const NOT_A_DECISION = "Nobody has decided against it. Do not perform it or work around this; tell the user.";

/** Only `denied` blames a person. `pending` is still open, and asking again in the same session rejoins it. */
export type RefusalKind =
  "denied" | "refused" | "spent" | "pending" | "expired" | "cancelled" | "unreachable" | "failed";

/** Anything but permission. Its message is short, and fit to hand to a model. */
export class Refusal extends CountersignError {
  override name = "Refusal";
  readonly kind: RefusalKind;
  /** Why the broker refused, such as `rule` or `unattended`. Empty for the other kinds. */
  override readonly cause: string;
  /** The person who denied it wants it changed and asked for again. */
  readonly revise: boolean;
  // Private, since a framework may hand an error's fields to the model.
  readonly #request: Request | undefined;
  readonly #error: CountersignError | undefined;

  constructor(message: string, kind: RefusalKind, request?: Request, error?: CountersignError) {
    super(message);
    this.kind = kind;
    this.cause = kind === "refused" ? String(request?.cause).replace("CAUSE_", "").toLowerCase() : "";
    this.revise = request?.votes?.some((vote) => vote.revise) ?? false;
    this.#request = request;
    this.#error = error;
  }

  /** As last seen, if there is one. */
  get request(): Request | undefined {
    return this.#request;
  }

  /** For an operator. It can name settings and addresses, so keep it from the model. */
  get error(): CountersignError | undefined {
    return this.#error;
  }
}

const KINDS: Partial<Record<v1.State, RefusalKind>> = {
  STATE_DENIED: "denied",
  STATE_EXPIRED: "expired",
  STATE_CANCELLED: "cancelled",
};

/** For a request that does not permit its action. */
export function refusalOf(request: Request): Refusal {
  const { id, state = "STATE_UNSPECIFIED", notice, session } = request;
  if (state === "STATE_CLAIMED" || state === "STATE_ALLOWED") {
    return new Refusal(
      `The permission of request ${id} has been used. Do not perform the action again.`,
      "spent",
      request,
    );
  }
  if (state === "STATE_PENDING" || state === "STATE_APPROVED") {
    return new Refusal(`${notice}${session ? " Retrying the same action later rejoins it." : ""}`, "pending", request);
  }
  return new Refusal(notice || "This action is not permitted.", KINDS[state] ?? "refused", request);
}

/** What is not this package's own, such as a hook's error, stays as it is. */
export function refusalFor<E>(error: E, request?: Request): E | Refusal {
  if (error instanceof Refusal || !(error instanceof CountersignError)) return error;
  if (error instanceof Unreachable) {
    const message = `The approval service cannot be reached, so this action is not permitted. ${NOT_A_DECISION}`;
    return new Refusal(message, "unreachable", request, error);
  }
  const reason = error instanceof Rejected ? error.reason : "";
  let message = `The approval service could not check this action, so it is not permitted. ${NOT_A_DECISION}`;
  if (["invalid", "too_large", "action_changed"].includes(reason)) {
    message = `This action is not permitted, because it cannot be checked: ${error.message}.`;
  } else if (reason === "over_limit") {
    message = `This action is not permitted, because ${error.message}. ${NOT_A_DECISION}`;
  }
  return new Refusal(message, "failed", request, error);
}

export function uncheckable(why: string): Error {
  return refusalFor(new Rejected(why, "invalid"));
}
