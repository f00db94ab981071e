import { messageOf } from "./errors.ts";
import { toJson } from "./json.ts";
import { uncheckable } from "./refusal.ts";

/** Where an action is done. On Node.js it is by default on this host, in this directory, as this user. */
export interface Place {
  /** Where the agent was set to work. Policy trusts it, so never take it from a model. `cwd` does not move it. */
  project?: string | undefined;
  cwd?: string | undefined;
  home?: string | undefined;
  site?: string | undefined;
  /** False for an action that runs on another disk, as in a container. Its paths are then judged as written. */
  observes?: boolean | undefined;
}

/** What an agent means to do. */
export class Action<Args extends object = Record<string, unknown>> {
  readonly tool: string;
  readonly place: Place;
  // Private, so that the arguments stay out of logs.
  readonly #args: string;

  /** `args` is an object, or a JSON object as text. It is copied at once. If JSON cannot hold it, this throws. */
  constructor(tool: string, args: Args | string = "{}", place: Place = {}) {
    try {
      this.#args = typeof args === "string" ? args : toJson(args);
    } catch (error) {
      throw uncheckable(`its arguments cannot be written as JSON: ${messageOf(error)}`);
    }
    this.tool = tool;
    this.place = { ...place };
  }

  get args(): string {
    return this.#args;
  }

  /** A command line, as a shell would read it. */
  static shell(command: string, place?: Place): Action<{ command: string }> {
    return new Action("shell", { command }, place);
  }

  /** A program and its arguments, to be run without a shell. */
  static program(words: readonly string[], place?: Place): Action<{ command: string }> {
    const quoted = words.map((word) => (/^[\w@%+:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`));
    return Action.shell(quoted.join(" "), place);
  }

  static readFile(path: string, place?: Place): Action<{ path: string }> {
    return new Action("read_file", { path }, place);
  }

  static writeFile(path: string, content: string, place?: Place): Action<{ path: string; content: string }> {
    return new Action("write_file", { path, content }, place);
  }
}
