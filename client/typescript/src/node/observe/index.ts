/** Answers policy's questions about this disk. The broker may be on another host, so only the asker can look. */

import { lstat, readdir, readFile, stat } from "node:fs/promises";
import { join, normalize } from "node:path";
import { setTimeout } from "node:timers/promises";

import type * as v1 from "../../v1.ts";
import { Limit, realPath, unlessMissing, upwards } from "./disk.ts";
import * as git from "./git.ts";
import * as search from "./search.ts";

const MILLISECONDS_MAX = 3000;
const CONTENT_BYTES_MAX = 1 << 20;
/** The kernel dates a file by a clock that can be this far behind. */
const TICK_MILLISECONDS = 5;
const SECRETS = [
  /(passw|secret|token|_auth|api_?key|access_?key|extraheader|authorization)\w*["']?[ \t]*[=:][ \t]*["']?[^\s"'$<]{6}/i,
  /:\/\/[^/\s@$]*:[^/\s@$]+@|https?:\/\/[^/\s@$]{20,}@/i,
];

/** One observation for each look. It gives up on a file system that hangs. */
export async function observe(looks: v1.Look[]): Promise<v1.Observation[]> {
  const [limit, now] = [new Limit(MILLISECONDS_MAX), Date.now()];
  const gaveUp = { gave_up: true };
  const late = setTimeout(MILLISECONDS_MAX + 1000, gaveUp, { ref: false });
  const observations = [];
  for (const look of looks) {
    const age = parseFloat(look.conversation_age ?? "-Infinity") * 1000;
    const found = await Promise.race([late, lookAt(look, now - age - TICK_MILLISECONDS, limit).catch(() => gaveUp)]);
    observations.push({ id: look.id, path: look.path, ...found });
  }
  return observations;
}

async function lookAt(look: v1.Look, began: number, limit: Limit): Promise<v1.Observation> {
  // These are for an asker that has a sandbox.
  if (!look.path || look.hooks || look.sandbox) return { gave_up: true };
  const real = await realPath(look.path);
  const status = await unlessMissing(stat(real));
  const found: v1.Observation = {
    ...(await git.holder(real)),
    real: real === normalize(look.path) && !look.path.includes("/..") ? "" : real,
    is_new: !!status && (await isNew(real, began, look.whole ? limit : undefined)) && (await knowsBirths(real)),
  };
  if (!status) return { ...found, kind: "FILE_KIND_MISSING" };
  if (status.isDirectory()) {
    found.kind = "FILE_KIND_FOLDER";
    if (look.search) found.found = await search.found(real, look.search, !!found.worktree, limit);
  } else if (status.isFile()) {
    found.kind = "FILE_KIND_FILE";
    limit.count();
    if (look.git) found.git = found.worktree ? await git.state(found.worktree, real) : "GIT_STATE_UNTRACKED";
    if (look.content) {
      if (status.size > CONTENT_BYTES_MAX) return { gave_up: true };
      const content = await readFile(real, "utf8");
      found.has_secret = SECRETS.some((secret) => secret.test(content));
    }
  }
  return found;
}

/** With `whole`, so must be all that a folder holds. */
async function isNew(path: string, began: number, whole?: Limit): Promise<boolean> {
  const status = await lstat(path);
  if (Math.min(status.mtimeMs, status.birthtimeMs) < began) return false;
  for (const name of whole && status.isDirectory() ? await readdir(path) : []) {
    whole?.count();
    if (!(await isNew(join(path, name), began, whole))) return false;
  }
  return true;
}

/** Where the kernel does not tell when a file was made, Node.js gives the time of its last change instead. */
async function knowsBirths(path: string): Promise<boolean> {
  const statuses = await Promise.all(upwards(path).map((each) => lstat(each)));
  return statuses.some((status) => status.birthtimeMs !== status.ctimeMs);
}
