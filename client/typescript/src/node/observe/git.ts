/** Which repository holds a path, and whether it could give a file back. */

import { execFile } from "node:child_process";
import { lstat, readFile, stat } from "node:fs/promises";
import { dirname, isAbsolute, join } from "node:path";
import { promisify } from "node:util";

import type * as v1 from "../../v1.ts";
import { realPath, unlessMissing, upwards } from "./disk.ts";

const POINTER_BYTES_MAX = 4096;
const OUTPUT_BYTES_MAX = 64 << 20;
const MILLISECONDS_MAX = 3000;

/** Goes up from `path`, as git would. */
export async function holder(path: string): Promise<Pick<v1.Observation, "worktree" | "repository" | "is_bare">> {
  for (const folder of upwards(path)) {
    const repository = await repositoryAt(join(folder, ".git"));
    if (repository) return { worktree: folder, repository };
    const has = async (name: string): Promise<boolean> => !!(await unlessMissing(lstat(join(folder, name))));
    if (!folder.split("/").includes(".git") && (await has("HEAD"))) {
      if ((await has("commondir")) || ((await has("objects")) && (await has("refs")))) return { is_bare: true };
    }
  }
  return {};
}

async function repositoryAt(entry: string): Promise<string | undefined> {
  if (await unlessMissing(stat(join(entry, "HEAD")))) return realPath(entry);
  const own = await namedIn(entry, "gitdir:");
  // A worktree belongs to a repository only if that one lists it.
  const isListed = own && (await namedIn(join(own, "gitdir"))) === entry;
  return (isListed && (await namedIn(join(own, "commondir")))) || own;
}

async function namedIn(file: string, prefix = ""): Promise<string | undefined> {
  const status = await unlessMissing(stat(file));
  if (!status?.isFile() || status.size > POINTER_BYTES_MAX) return undefined;
  const text = await readFile(file, "utf8");
  const path = text.slice(prefix.length).trim();
  return text.startsWith(prefix) ? realPath(isAbsolute(path) ? path : `${dirname(file)}/${path}`) : undefined;
}

/** `git status` would run the repository's filters and file monitor, so the bytes are compared with the index. */
export async function state(worktree: string, file: string): Promise<v1.GitState> {
  const listed = await git(worktree, "ls-files -z -t --stage --cached --others --exclude-standard", file);
  const [tag, , saved] = listed.split(" ");
  if (!tag) return "GIT_STATE_IGNORED";
  if (tag === "?") return "GIT_STATE_UNTRACKED";
  const present = await git(worktree, "hash-object --no-filters", file);
  return present.trim() === saved ? "GIT_STATE_SAVED" : "GIT_STATE_CHANGED";
}

/** The files and folders below `folder` that git ignores. */
export async function ignored(folder: string): Promise<string[]> {
  const listed = await git(folder, "ls-files -z --others --ignored --exclude-standard --directory", ".");
  return listed.split("\0").map((name) => name.replace(/\/$/, ""));
}

async function git(folder: string, words: string, path: string): Promise<string> {
  const settings = ["--literal-pathspecs", "-c", "core.fsmonitor=false", "-c", "safe.directory=*", "-C", folder];
  const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith("GIT_")));
  const options = { env, maxBuffer: OUTPUT_BYTES_MAX, timeout: MILLISECONDS_MAX };
  return (await promisify(execFile)("git", [...settings, ...words.split(" "), "--", path], options)).stdout;
}
