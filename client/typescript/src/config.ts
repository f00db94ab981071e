/** Which brokers to call, and as whom. */

import { ConfigError } from "./errors.ts";

export const DEFAULT_URL = "http://127.0.0.1:7744";

export interface Settings {
  /** It may list the brokers of a cluster, with commas between. */
  url?: string | undefined;
  token?: string | undefined;
  /** A PEM file with the authority of the broker's certificate. Only on Node.js. */
  caFile?: string | undefined;
}

export interface Config {
  origins: string[];
  token(): string;
  authority?: string | undefined;
}

export function variable(name: string): string {
  return (globalThis as { process?: { env: Partial<Record<string, string>> } }).process?.env[name]?.trim() ?? "";
}

export function origins(urls: string): string[] {
  return urls
    .replace(/^[, ]+|[, ]+$/g, "")
    .split(",")
    .map((url) => {
      if (/^https?:\/\/[^/?#@]+\/*$/i.test(url.trim()) && URL.canParse(url)) return new URL(url).origin;
      throw new ConfigError(`the broker's URL must look like ${DEFAULT_URL} or https://HOST:PORT`);
    });
}

export function checkedToken(token: string): string {
  if (/^[!-~]+$/.test(token.trim())) return token.trim();
  throw new ConfigError("the token is empty, or holds characters that no token has");
}
