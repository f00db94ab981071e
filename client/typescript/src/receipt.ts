/** A broker's signed statement that it permitted one action. */

import { createLocalJWKSet, errors, type JSONWebKeySet, type JWTPayload, jwtVerify } from "jose";

import { ConfigError, InvalidReceipt } from "./errors.ts";
import { actionHash } from "./hash.ts";

const BYTES_MAX = 64 << 10;

/** What `/.well-known/jwks.json` holds, as text or parsed. */
export type Keys = string | { keys: object[] };

/** Times are in seconds since 1970. */
export interface Receipt {
  /** No two permissions share it. Refuse one that you have seen before. */
  id: string;
  agent: string;
  issued: number;
  expires: number;
  site: string;
  tool: string;
  actionHash: string;
  /** `approval`, or what allowed it at once: `rule`, `grant`, `mode`, `yolo`, `wish` or `observe`. */
  basis: string;
  /** Empty if rules alone allowed it. */
  request: string;
  voters: string[];
  rules: string[];
}

type Claims = Required<JWTPayload> &
  Pick<Receipt, "site" | "tool" | "basis" | "request" | "voters" | "rules"> & { action_hash: string };

/**
 * Checks that a broker with one of `keys` permitted this tool with these arguments, or throws `InvalidReceipt`.
 * No broker is needed, so this cannot know whether the receipt was used before.
 */
export async function verify(receipt: string, tool: string, args: object | string, keys: Keys): Promise<Receipt> {
  const { jti, sub, iat, exp, action_hash, site, basis, request, voters, rules } = await claimsOf(
    receipt,
    keySet(keys),
  );
  if (action_hash !== (await actionHash(tool, args))) {
    throw new InvalidReceipt("the receipt is for another tool or other arguments", "other_action");
  }
  const times = { issued: iat, expires: exp };
  return { id: jti, agent: sub, ...times, site, tool, actionHash: action_hash, basis, request, voters, rules };
}

function keySet(keys: Keys): ReturnType<typeof createLocalJWKSet> {
  try {
    return createLocalJWKSet((typeof keys === "string" ? JSON.parse(keys.trim()) : keys) as JSONWebKeySet);
  } catch {
    throw new ConfigError("the keys are not what /.well-known/jwks.json holds");
  }
}

async function claimsOf(receipt: string, keys: ReturnType<typeof keySet>): Promise<Claims> {
  try {
    const terms = { algorithms: ["EdDSA"], issuer: "countersign", requiredClaims: ["exp"] };
    return (await jwtVerify<Claims>(receipt.length > BYTES_MAX ? "" : receipt.trim(), keys, terms)).payload;
  } catch (error) {
    if (error instanceof errors.JWKSNoMatchingKey) {
      throw new InvalidReceipt("the receipt's key is not among the keys; fetch them again", "unknown_key");
    }
    if (error instanceof errors.JWSSignatureVerificationFailed) {
      throw new InvalidReceipt("the receipt's signature is wrong", "bad_signature");
    }
    if (error instanceof errors.JWTExpired) throw new InvalidReceipt("the receipt has expired", "expired");
    throw new InvalidReceipt("this is not a receipt", "malformed");
  }
}
