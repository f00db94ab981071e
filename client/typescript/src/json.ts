/** Arguments as JSON, with nothing rounded or left out. */

const DEPTH_MAX = 128;
const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\]]|[^\s,:"{}[\]]+/g;

/** A bigint becomes a number. What `JSON.stringify` would drop or empty, such as a `Map` or `NaN`, is an error. */
export function toJson(args: object): string {
  const mark = crypto.randomUUID();
  const json = JSON.stringify(args, (_, value: unknown) => {
    if (typeof value === "bigint") return `${mark}${value}${mark}`;
    const kind = Object.prototype.toString.call(value).slice(8, -1);
    if (kind === "Number" && !Number.isFinite(value)) throw new TypeError("a number is not finite");
    // An instance can keep values in getters and private fields, which JSON does not show.
    if (kind === "Object" && !isPlain(value as object)) throw new TypeError("one is an instance of a class");
    if (["Object", "Array", "String", "Number", "Boolean", "Null", "Undefined"].includes(kind)) return value;
    throw new TypeError(`one is a ${kind}`);
  });
  return json.replaceAll(`"${mark}`, "").replaceAll(`${mark}"`, "");
}

/** By the length of its chain, so that an object of another realm is plain too. */
function isPlain(value: object): boolean {
  const prototype = Object.getPrototypeOf(value) as object | null;
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}

/** Of arrays and plain objects, at any depth. Other values are shared. */
export function copy<T>(value: T): T {
  if (Array.isArray(value)) return value.map(copy) as T;
  if (value instanceof Date) return new Date(value) as T;
  if (typeof value !== "object" || !value || !isPlain(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, copy(item)])) as T;
}

export interface Builder<T> {
  number(digits: string): T;
  other(value: string | boolean | null): T;
  array(items: T[]): T;
  object(fields: [string, T][]): T;
}

/** `JSON.parse` checks the text, but would round its numbers and hide a key that comes twice. */
export function build<T>(json: string, builder: Builder<T>): T {
  JSON.parse(json);
  const tokens = json.matchAll(TOKEN);
  const next = (): string => tokens.next().value?.[0] ?? "";

  function value(token: string, depth: number): T {
    if (/^[-\d]/.test(token)) return builder.number(token);
    if (token !== "[" && token !== "{") return builder.other(JSON.parse(token) as string | boolean | null);
    if (depth === DEPTH_MAX) throw new RangeError("they are nested too deeply");
    const fields: [string, T][] = [];
    for (let first = next(); first !== "]" && first !== "}"; first = next()) {
      fields.push(
        token === "[" ? ["", value(first, depth + 1)] : [JSON.parse(first) as string, value(next(), depth + 1)],
      );
    }
    return token === "[" ? builder.array(fields.map(([, item]) => item)) : builder.object(fields);
  }
  return value(next(), 0);
}

/** A whole number that a double would round becomes a bigint. */
export function fromJson(json: string): unknown {
  return build<unknown>(json, {
    number: (digits) => (/^-?\d+$/.test(digits) && !Number.isSafeInteger(+digits) ? BigInt(digits) : +digits),
    other: (value) => value,
    array: (items) => items,
    object: Object.fromEntries,
  });
}
