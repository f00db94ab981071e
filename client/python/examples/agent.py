"""An agent that refunds 250 EUR, if someone agrees. Usage: agent.py PAYMENTS_URL"""

import json
import sys
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from countersign import Refusal, current_permit, gated

MESSAGE = "Dear Ms Silva,\n\nWe are sorry that the lamp arrived broken. Your refund is on its way.\n\nThe shop"


def pay(refund_json: str, receipt: str) -> str:
    request = Request(sys.argv[1], refund_json.encode(), {"countersign-receipt": receipt})
    try:
        with urlopen(request) as response:
            return str(response.read().decode())
    except HTTPError as refusal:
        return refusal.read().decode()


@gated(context="chat", on_pending=lambda request: print(f"Waiting for {request.id}", flush=True))
def refund(order: str, customer: str, amount: float, message: str) -> str:
    permit = current_permit()
    # What a faulty agent might try: the sum that it asked for, and then the same refund twice.
    print(
        "250:",
        pay(json.dumps({"order": order, "customer": customer, "amount": 250, "message": message}), permit.receipt),
    )
    paid = pay(permit.args_json, permit.receipt)
    print("Again:", pay(permit.args_json, permit.receipt))
    return paid


try:
    print("The model is told:", refund("A-1042", "Ana Silva", 250, MESSAGE))
except Refusal as refusal:
    sys.exit(f"The model is told: {refusal}")
