/** Names for the types that are generated from the OpenAPI file. */

import type * as v1 from "./v1.ts";

export type Call = Exclude<keyof v1.operations, "Watch">;
export type Input<C extends Call> = v1.operations[C]["requestBody"]["content"]["application/json"];
export type Output<C extends Call> = v1.operations[C]["responses"][200]["content"]["application/json"];

/** One asking for one action. The id is empty if rules alone allowed it. */
export type Request = v1.Request & { id: string };

export function requestOf(answer: { request?: v1.Request }): Request {
  return { id: "", ...answer.request };
}

export function duration(milliseconds: number): string {
  // To the broker, zero is no timeout at all. No policy lets a request live for a year.
  return `${(Math.min(Math.max(1, milliseconds), 365 * 86_400_000) / 1000).toFixed(3)}s`;
}
