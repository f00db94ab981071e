/** The base of everything that this package throws. */
export class CountersignError extends Error {}

/** The broker's address, the token or another setting is missing or malformed. */
export class ConfigError extends CountersignError {
  override name = "ConfigError";
}

/** No broker answered. The call may or may not have taken effect. */
export class Unreachable extends CountersignError {
  override name = "Unreachable";
}

/** The broker said no to the call itself. */
export class Rejected extends CountersignError {
  override name = "Rejected";
  /** Its word for why, such as `unauthenticated`. */
  readonly reason: string;

  constructor(message: string, reason: string) {
    super(message);
    this.reason = reason;
  }
}

/** The receipt permits nothing. */
export class InvalidReceipt extends CountersignError {
  override name = "InvalidReceipt";
  readonly kind: "malformed" | "unknown_key" | "bad_signature" | "expired" | "other_action" | "bad_arguments";

  constructor(message: string, kind: InvalidReceipt["kind"]) {
    super(message);
    this.kind = kind;
  }
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
