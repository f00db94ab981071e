/** The hash of an action. Its canonical form is that of RFC 8785, except that no number is rounded to a double. */

import { InvalidReceipt, messageOf } from "./errors.ts";
import { build, toJson } from "./json.ts";

/** SHA-256 of `[tool, args]` in canonical form, in hexadecimal. `args` is an object, or a JSON object as text. */
export async function actionHash(tool: string, args: object | string): Promise<string> {
  let form;
  try {
    form = `[${scalar(tool)},${canonical(args)}]`;
  } catch (error) {
    throw new InvalidReceipt(`the arguments cannot be hashed: ${messageOf(error)}`, "bad_arguments");
  }
  const digest = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(form));
  return Array.from(new Uint8Array(digest), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

export function canonical(args: object | string): string {
  const form = build(typeof args === "string" ? args.replace(/^\ufeff+/, "") : toJson(args), {
    number,
    other: scalar,
    array: (items) => `[${items.join()}]`,
    object(fields) {
      if (new Map(fields).size < fields.length) throw new TypeError("they have a duplicate key");
      fields.sort(([a], [b]) => (a < b ? -1 : 1));
      return `{${fields.map(([key, value]) => `${scalar(key)}:${value}`).join()}}`;
    },
  });
  if (!form.startsWith("{")) throw new TypeError("they are not a JSON object");
  return form;
}

function scalar(value: string | boolean | null): string {
  if (/\p{Surrogate}/u.test(String(value))) throw new TypeError("they hold text that is not valid Unicode");
  return JSON.stringify(value);
}

/** Every digit of its exact value, laid out as ECMAScript lays out those of a double. */
function number(lexeme: string): string {
  const [, sign, whole, fraction = "", exponent = "0"] = /^(-?)(\d+)(?:\.(\d+))?(?:e(.+))?$/i.exec(lexeme) ?? [];
  if (+exponent !== (+exponent | 0)) throw new RangeError("a number's exponent is out of range");
  const significant = `${whole}${fraction}`.replace(/^0+/, "");
  // How many digits stand before the decimal point.
  const point = +exponent + significant.length - fraction.length;
  const digits = /^\d*[1-9]/.exec(significant)?.[0];
  if (!digits) return "0";
  const pointAfter = (count: number): string =>
    `${sign}${digits.slice(0, count).padEnd(count, "0")}.${digits.slice(count)}`.replace(/\.$/, "");
  if (point > 0 && point <= 21) return pointAfter(point);
  if (point > -6 && point <= 0) return `${sign}0.${"0".repeat(-point)}${digits}`;
  return `${pointAfter(1)}e${point > 0 ? "+" : ""}${point - 1}`;
}
