/** A gate for the tools of the Vercel AI SDK. */

import { asSchema, type Tool, type ToolExecutionOptions, type ToolSet } from "ai";

import type { Action } from "./action.ts";
import type { GateOptions } from "./client.ts";
import { misfit, permitFor, permitted, reportFailure, tell } from "./gated.ts";
import type { Permit } from "./permit.ts";
import { Refusal } from "./refusal.ts";

type Execution = ToolExecutionOptions<never>;
type Execute = (input: object, execution: Execution) => unknown;
type InputOf<T> = T extends { execute?: (input: infer Input, ...rest: never[]) => unknown } ? Input : never;
type ModelOutput = Awaited<ReturnType<NonNullable<Tool["toModelOutput"]>>>;

export interface ToolOptions<Tools extends ToolSet> extends GateOptions {
  /** Puts a tool in terms that policy knows, such as `Action.writeFile`. Then its calls cannot be edited. */
  actions?: { [Name in keyof Tools]?: (input: InputOf<Tools[Name]>) => Action<object> };
  /** The tools to leave as they are. One that has no `execute` cannot be gated, and must be named here. */
  ungated?: (keyof Tools)[];
}

const permits = new WeakMap<object, Permit<object>>();

/** Inside a gated tool's `execute`, the permit that it runs under. Pass its second argument. */
export function permitOf(execution: object): Permit<object> {
  const permit = permits.get(execution);
  if (!permit) throw new TypeError("this tool has not been through `gateTools`");
  return permit;
}

/** The same tools, each of which runs only with a permit. A refusal becomes the tool's error, which the model reads. */
export function gateTools<Tools extends ToolSet>(tools: Tools, options: ToolOptions<Tools> = {}): Tools {
  const entries = Object.entries(tools as Record<string, Tool>).map(([name, tool]) => {
    const action = options.actions?.[name] as ((input: object) => Action<object>) | undefined;
    return [name, options.ungated?.includes(name) ? tool : gateTool(name, tool, { ...options, action })];
  });
  return Object.fromEntries(entries) as Tools;
}

function gateTool(
  name: string,
  tool: Tool,
  options: GateOptions & { action?: (input: object) => Action<object> },
): Tool {
  const execute = tool.execute as Execute | undefined;
  if (!execute) throw new TypeError(`the tool \`${name}\` cannot be gated; remove it, or name it in \`ungated\``);

  async function* outputs(asked: object, execution: Execution): AsyncGenerator {
    const signal = AbortSignal.any([options.signal, execution.abortSignal].filter((each) => !!each));
    const fits = async (input: object): Promise<boolean> =>
      (await asSchema(tool.inputSchema).validate?.(input))?.success !== false;
    // A schema that transforms its input cannot check an edit of what it made.
    const acceptEdits = options.acceptEdits !== false && (await fits(asked));
    const permit = await permitFor(name, asked, { ...options, signal, acceptEdits }).catch(logged);
    try {
      const [input, own] = [permitted(asked, permit, options), { ...execution }];
      if (permit.note && !(await fits(input))) throw misfit(permit);
      permits.set(own, permit);
      const result: unknown = await execute?.call(tool, input, own);
      const isStream = Symbol.asyncIterator in Object(result);
      for await (const output of isStream ? (result as AsyncIterable<unknown>) : [result])
        yield told(output, permit.note);
      await permit.report(true);
    } catch (error) {
      await reportFailure(permit, error);
      throw error;
    }
  }

  async function last(asked: object, execution: Execution): Promise<unknown> {
    let output;
    for await (output of outputs(asked, execution));
    return output;
  }

  const isGenerator = Object.prototype.toString.call(execute) === "[object AsyncGeneratorFunction]";
  const toModelOutput = tool.toModelOutput && keepingNote(tool.toModelOutput);
  return { ...tool, execute: isGenerator ? outputs : last, toModelOutput } as Tool;
}

/** The tool's caller never sees the refusal, so what went wrong is logged for the operator. */
function logged(error: unknown): never {
  if (error instanceof Refusal && error.error)
    console.warn(`countersign: a tool call is blocked: ${error.error.message}`);
  throw error;
}

/** The note goes in the output itself, so that it is still there when a stored conversation goes on. */
function told(output: unknown, note: string): unknown {
  const withNote = note ? tell(output, note) : output;
  return note && withNote === output ? { countersign: note, countersignResult: output } : withNote;
}

function keepingNote(convert: NonNullable<Tool["toModelOutput"]>): NonNullable<Tool["toModelOutput"]> {
  return async (call): Promise<ModelOutput> => {
    const { countersign: text, countersignResult } = Object(call.output) as Record<string, unknown>;
    if (typeof text !== "string") return convert(call);
    const output = await convert({ ...call, output: countersignResult ?? (call.output as unknown) });
    if (output.type === "content") return { ...output, value: [{ type: "text", text }, ...output.value] };
    const value: unknown = "value" in output ? output.value : undefined;
    return { type: "text", value: tell(typeof value === "string" ? value : JSON.stringify(value), text) };
  };
}
