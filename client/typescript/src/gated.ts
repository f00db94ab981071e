/** Gating a function. */

import { Action } from "./action.ts";
import { gate, type GateOptions } from "./client.ts";
import { canonical } from "./hash.ts";
import { copy } from "./json.ts";
import type { Permit } from "./permit.ts";
import { Refusal, uncheckable } from "./refusal.ts";

export interface GatedOptions<Args, Result> extends GateOptions {
  /** Puts the call in terms that policy knows, such as `Action.writeFile`. Then it cannot be edited. */
  action?: ((args: Args) => Action<object>) | undefined;
  /** After an edit, makes the result of the function's own and a note for the model. */
  tell?: ((result: Result, note: string) => Result) | undefined;
}

/** Runs `act` only with a permit, and with any edits, and reports how it went. Throws `Refusal` otherwise. */
export function gated<Args extends object, Result>(
  tool: string,
  act: (args: Args, permit: Permit<object>) => Result | PromiseLike<Result>,
  options: GatedOptions<Args, Result> = {},
): (args: Args, inCall?: GateOptions) => Promise<Result> {
  return async (args, inCall) => {
    const stated = Object.entries(inCall ?? {}).filter(([, value]) => value !== undefined);
    const permit = await permitFor(tool, args, { ...options, ...Object.fromEntries(stated) });
    try {
      const result = await act(permitted(args, permit, options), permit);
      await permit.report(true);
      return permit.note ? (options.tell ?? tell)(result, permit.note) : result;
    } catch (error) {
      await reportFailure(permit, error);
      throw error;
    }
  };
}

export function permitFor<Args extends object, Result>(
  tool: string,
  args: Args,
  options: GatedOptions<Args, Result>,
): Promise<Permit<object>> {
  const acceptEdits = !options.action && options.acceptEdits !== false;
  return gate(options.action?.(args) ?? new Action(tool, args), { ...options, acceptEdits });
}

/** `args` with the permit's edits, each of the type that it replaces. Throws unless that is just what was permitted. */
export function permitted<Args extends object>(
  args: Args,
  permit: Permit<object>,
  options: { action?: unknown },
): Args {
  // A caller's own action may differ each time.
  if (options.action) return args;
  const like = ([name, value]: [string, unknown]): [string, unknown] => {
    const before = (args as Record<string, unknown>)[name];
    if (typeof before === "bigint" && Number.isInteger(value)) return [name, BigInt(value as number)];
    if (before instanceof Date && new Date(value as string).toJSON() === value) return [name, new Date(value)];
    if (typeof before === typeof value) return [name, value];
    throw misfit(permit);
  };
  const edited = permit.note ? { ...args, ...Object.fromEntries(Object.entries(permit.edits).map(like)) } : args;
  // Other code can change an object in the wait, and while the tool runs.
  if (canonical(edited) === canonical(permit.argsJson)) return copy(edited);
  throw permit.note ? misfit(permit) : uncheckable("its arguments changed while it waited");
}

export function misfit(permit: Permit<object>): Refusal {
  const message = "A person changed the arguments to something that this tool cannot take, so it was not run.";
  return new Refusal(`${message} Tell the user.`, "failed", permit.request);
}

export function reportFailure(permit: Permit<object>, error: unknown): Promise<void> {
  return permit.report(false, { detail: error instanceof Error ? error.name : "" });
}

/** Puts the note in a text or a plain object, or in place of nothing. Any other type has no room for it. */
export function tell<Result>(result: Result, note: string): Result {
  if (result === undefined || result === null) return note as Result;
  if (typeof result === "string") return `${note}\n\n${result}` as Result;
  return Object.getPrototypeOf(result) === Object.prototype ? { ...result, countersign: note } : result;
}
