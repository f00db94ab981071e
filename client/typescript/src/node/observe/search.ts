/** Walks a folder as a search would, and lists what policy wants to hear of. */

import type { Dirent } from "node:fs";
import { readdir, readFile, stat } from "node:fs/promises";
import { join, relative } from "node:path";

import type * as v1 from "../../v1.ts";
import { codeOf, type Limit, realPath, unlessMissing, upwards } from "./disk.ts";
import { ignored } from "./git.ts";

const FOUND_MAX = 1000;
const IGNORE_FILES = [".gitignore", ".ignore", ".rgignore"];

export async function found(folder: string, search: v1.Search, isInGit: boolean, limit: Limit): Promise<v1.Found[]> {
  const [only, sought] = [names(search.only, "i"), names(search.sought, "i", "(^|/)")];
  const [skippedFiles, skippedFolders] = [names(search.skip_files), names(search.skip_folders)];
  const maySkip = !search.only?.length || !search.follows_links;
  const ignoredPaths = new Set(search.skips_ignored && maySkip && isInGit ? await ignored(folder) : []);
  const met: v1.Found[] = [];

  async function walk(inner: string, depth: number, isInSought: boolean, restoredAbove: string[]): Promise<void> {
    const restored = [...restoredAbove, ...(await restoredIn(inner))];
    const isRestored = names(restored);
    for (const entry of await entries(inner)) {
      limit.count();
      const { name } = entry;
      const [whole, isLink] = [join(inner, name), entry.isSymbolicLink()];
      const path = relative(folder, whole);
      const isLeftOut = ignoredPaths.has(path) || (search.skips_hidden && maySkip && name.startsWith("."));
      if (isLeftOut && !only.test(name) && !isRestored.test(name)) continue;
      if (name === ".git" || (entry.isDirectory() ? skippedFolders : skippedFiles).test(name)) continue;
      const isSought = isInSought || sought.test(whole);
      if (entry.isDirectory()) {
        if (depth !== search.depth) await walk(whole, depth + 1, isSought, restored);
        continue;
      }
      const leadsToFolder = isLink && search.follows_links && (await unlessMissing(stat(whole)))?.isDirectory();
      const isOpened = isLink ? search.follows_links : isSought;
      if (leadsToFolder || (isOpened && (!search.only?.length || only.test(name)))) {
        met.push({ path, real: isLink ? await realPath(whole) : "", is_folder: !!leadsToFolder });
        if (met.length > FOUND_MAX) throw new Error("a search finds too much");
      }
    }
  }

  await walk(folder, 1, false, (await Promise.all(upwards(folder).slice(1).map(restoredIn))).flat());
  return met;
}

function names(patterns: string[] = [], flags = "", start = "^"): RegExp {
  const choices = patterns.map((pattern) =>
    pattern
      .replace(/[.+^${}()|[\]\\]/g, "\\$&")
      .replaceAll("*", "[^/]*")
      .replaceAll("?", "[^/]"),
  );
  return new RegExp(`${start}(${choices.join("|") || "(?!)"})$`, `u${flags}`);
}

async function entries(folder: string): Promise<Dirent[]> {
  try {
    return (await readdir(folder, { withFileTypes: true })).sort((a, b) => (a.name < b.name ? -1 : 1));
  } catch (error) {
    // The search cannot read it either.
    if (codeOf(error) === "EACCES") return [];
    throw error;
  }
}

/** The names that a `!` line makes ripgrep search, though they are hidden or ignored. In doubt, more of them. */
async function restoredIn(folder: string): Promise<string[]> {
  const read = async (file: string): Promise<string> =>
    (await stat(file).catch(() => undefined))?.isFile() ? readFile(file, "utf8") : "";
  const texts = await Promise.all(IGNORE_FILES.map((name) => read(join(folder, name))));
  const lines = texts.flatMap((text) => text.split(/[\r\n]/)).map((line) => line.trim());
  const restored = lines.filter((line) => line.startsWith("!")).map((line) => line.replace(/^!(.*\/(?=.))?|\/$/g, ""));
  return restored.map((name) => (/[[{\\]/.test(name) ? "*" : name));
}
