/** Ask a Countersign broker before acting. Only a `Permit` is a reason to act; everything else is thrown. */

export { Action, type Place } from "./action.ts";
export { Client, gate, type GateOptions } from "./client.ts";
export type { Settings } from "./config.ts";
export { ConfigError, CountersignError, InvalidReceipt, Rejected, Unreachable } from "./errors.ts";
export { gated, type GatedOptions } from "./gated.ts";
export { actionHash } from "./hash.ts";
export type * as v1 from "./v1.ts";
export type { Context, Options } from "./options.ts";
export type { Permit } from "./permit.ts";
export { verify, type Keys, type Receipt } from "./receipt.ts";
export { Refusal, type RefusalKind } from "./refusal.ts";
export type { Request } from "./wire.ts";
