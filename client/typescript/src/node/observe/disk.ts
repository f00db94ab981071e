import type { Stats } from "node:fs";
import { readlink } from "node:fs/promises";
import { dirname, isAbsolute, join } from "node:path";

const HOPS_MAX = 40;
const ENTRIES_MAX = 1_000_000;

/** The bounds of one round of looks. */
export class Limit {
  #entries = 0;
  readonly #until: number;

  constructor(milliseconds: number) {
    this.#until = performance.now() + milliseconds;
  }

  count(): void {
    if (++this.#entries > ENTRIES_MAX || performance.now() > this.#until) throw new Error("a look met its limit");
  }
}

/** Unlike `realpath`, it works for a file that is yet to be written, and for a link to one. */
export async function realPath(absolute: string): Promise<string> {
  const rest = absolute.split("/");
  let [reached, hops] = ["/", 0];
  for (let name; (name = rest.shift()) !== undefined;) {
    reached = join(reached, name);
    // The links in there would lead elsewhere for the process that acts.
    const mayFollow = hops < HOPS_MAX && !isWithin(reached, "/proc");
    const target = mayFollow ? await readlink(reached).catch(() => "") : "";
    if (target) {
      [reached, hops] = [isAbsolute(target) ? "/" : dirname(reached), hops + 1];
      rest.unshift(...target.split("/"));
    }
  }
  return reached;
}

export function isWithin(path: string, folder: string): boolean {
  return `${path}/`.startsWith(join(folder, "/"));
}

/** The path, and each folder above it. */
export function upwards(path: string): string[] {
  return path === dirname(path) ? [path] : [path, ...upwards(dirname(path))];
}

export async function unlessMissing(status: Promise<Stats>): Promise<Stats | undefined> {
  try {
    return await status;
  } catch (error) {
    if (["ENOENT", "ENOTDIR"].includes(codeOf(error))) return undefined;
    throw error;
  }
}

export function codeOf(error: unknown): string {
  return (error as NodeJS.ErrnoException).code ?? "";
}
