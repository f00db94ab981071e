// An agent that refunds 250 EUR, if someone agrees. Usage: node agent.ts PAYMENTS_URL

import { gated, Refusal } from "countersign";

interface Refund {
  order: string;
  customer: string;
  amount: number;
  message: string;
}

const message = "Dear Ms Silva,\n\nWe are sorry that the lamp arrived broken. Your refund is on its way.\n\nThe shop";

async function pay(refund: Refund, receipt: string): Promise<string> {
  const post = { method: "POST", headers: { "countersign-receipt": receipt }, body: JSON.stringify(refund) };
  return (await fetch(process.argv[2] ?? "", post)).text();
}

const refund = gated(
  "refund",
  async (approved: Refund, permit) => {
    // What a faulty agent might try: the sum that it asked for, and then the same refund twice.
    console.log("250:", await pay({ ...approved, amount: 250 }, permit.receipt));
    const paid = await pay(approved, permit.receipt);
    console.log("Again:", await pay(approved, permit.receipt));
    return paid;
  },
  { context: "chat", onPending: (request) => console.log(`Waiting for ${request.id}`) },
);

try {
  console.log("The model is told:", await refund({ order: "A-1042", customer: "Ana Silva", amount: 250, message }));
} catch (error) {
  if (!(error instanceof Refusal)) throw error;
  console.error("The model is told:", error.message);
  process.exitCode = 1;
}
