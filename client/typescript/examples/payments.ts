// A payment service that pays only what a receipt permits. It never calls the broker. Usage: node payments.ts KEYS_FILE

import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import { InvalidReceipt, verify } from "countersign";

const keys = readFileSync(process.argv[2] ?? "", "utf8");
// A real service keeps these in its database, as a unique column of the refunds.
const used = new Set<string>();

async function pay(refundJson: string, token: string): Promise<[number, string]> {
  try {
    const receipt = await verify(token, "refund", refundJson, keys);
    if (used.has(receipt.id)) return [409, "refused, as the receipt has been used"];
    used.add(receipt.id);
  } catch (error) {
    if (error instanceof InvalidReceipt) return [403, `refused, as ${error.message}`];
    throw error;
  }
  const { amount, customer } = JSON.parse(refundJson) as { amount: number; customer: string };
  return [200, `paid ${amount} EUR to ${customer}`];
}

const server = createServer((request, response) => {
  text(request)
    .then((body) => pay(body, String(request.headers["countersign-receipt"])))
    .then(([status, answer]) => response.writeHead(status).end(answer))
    .catch(() => response.writeHead(500).end());
});
server.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${(server.address() as AddressInfo).port}`));
