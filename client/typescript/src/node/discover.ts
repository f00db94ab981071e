/** Finds the broker as the command line does. */

import { existsSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import { isAbsolute, join, resolve } from "node:path";
import { parse } from "smol-toml";

import { checkedToken, type Config, DEFAULT_URL, origins, type Settings, variable } from "../config.ts";
import { ConfigError, messageOf } from "../errors.ts";

interface Login {
  url: string;
  token: string;
  ca_file?: string;
}

/** The settings, else the environment, else what `countersign login` saved, else the home's own. */
export function discover(settings: Settings): Config {
  const home = findHome();
  const url = settings.url || variable("COUNTERSIGN_URL");
  const stated = settings.token ?? (variable("COUNTERSIGN_TOKEN") || undefined);
  const tokenFile = stated === undefined ? variable("COUNTERSIGN_TOKEN_FILE") : "";
  const saved = readLogin(join(home, "login.toml"));
  // A saved token goes only to the brokers that it was saved for.
  const login = saved && (!url || origins(url).every((one) => origins(saved.url).includes(one))) ? saved : undefined;
  const token = stated ?? (tokenFile ? read(tokenFile) : (login?.token ?? readIfPresent(join(home, "agent.token"))));
  if (token === undefined) {
    const help = "start a broker with `countersign serve`, or set COUNTERSIGN_URL and COUNTERSIGN_TOKEN";
    throw new ConfigError(`there is no token in ${home}; ${help}`);
  }
  const caFile = settings.caFile || variable("COUNTERSIGN_CA_FILE") || login?.ca_file;
  return {
    origins: origins(url || login?.url || readIfPresent(join(home, "broker.url")) || DEFAULT_URL),
    token: renewed(checkedToken(token), tokenFile && resolve(tokenFile)),
    authority: caFile ? read(caFile) : undefined,
  };
}

/** Kubernetes replaces a projected token before it expires. A file caught half written changes nothing. */
function renewed(first: string, file: string): () => string {
  return () => {
    try {
      return file ? checkedToken(read(file)) : first;
    } catch {
      return first;
    }
  };
}

function findHome(): string {
  const xdg = variable("XDG_DATA_HOME");
  const linux = isAbsolute(xdg) ? xdg : join(homedir(), ".local/share");
  const data = process.platform === "darwin" ? join(homedir(), "Library/Application Support") : linux;
  const [base, profile] = [variable("COUNTERSIGN_HOME") || join(data, "countersign"), variable("COUNTERSIGN_PROFILE")];
  if (!/^[a-z0-9_-]{0,64}$/.test(profile)) throw new ConfigError("a profile's name must match [a-z0-9_-]+");
  return profile ? join(base, "profiles", profile) : base;
}

function readLogin(file: string): Login | undefined {
  const text = readIfPresent(file) ?? "";
  try {
    const login = parse(text).asking as Partial<Login> | undefined;
    if (!login || (typeof login.url === "string" && typeof login.token === "string")) return login as Login | undefined;
  } catch {
    // The parser's own message would quote the token.
  }
  throw new ConfigError(`${file} is not valid; remove it and run \`countersign login\` again`);
}

function readIfPresent(file: string): string | undefined {
  return existsSync(file) ? read(file) : undefined;
}

function read(file: string): string {
  try {
    return readFileSync(file, "utf8").trim();
  } catch (error) {
    throw new ConfigError(`cannot read ${file}: ${messageOf(error)}`);
  }
}
