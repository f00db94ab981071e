/** What differs between Node.js and a runtime that has only `fetch`. `#host` is one or the other. */

import type { Place } from "./action.ts";
import type { Config, Settings } from "./config.ts";
import type * as v1 from "./v1.ts";

export interface Post {
  headers: Record<string, string>;
  body: string;
  signal: AbortSignal;
}

export interface Host {
  discover(settings: Settings): Config;
  /** Follows no redirect. */
  post(url: string, post: Post, config: Config): Promise<{ status: number; text: string }>;
  /** Fills in what the caller left out. */
  locate(place: Place): Promise<Pick<v1.Action, "project" | "cwd" | "home" | "site">>;
  /** Only where there is a disk. */
  observe?(looks: v1.Look[]): Promise<v1.Observation[]>;
}
