"""Lets the conformance suite drive the Python SDK: one JSON command a line, and one answer a line."""

import json
import sys
import threading
from typing import Any

from countersign import Action, Client, InvalidReceipt, Permit, Refusal, action_hash, v1, verify

client = Client()


def say(answer: dict[str, Any]) -> None:
    print(json.dumps(answer), flush=True)


def permit_for(command: dict[str, Any]) -> Permit:
    action = Action(command["tool"], command["args"], project=command["cwd"], cwd=command["cwd"], home=command["home"])
    options = {
        name: command[name] for name in command.keys() & {"context", "session", "key", "accept_edits", "metadata"}
    }
    options |= {name.removesuffix("_ms"): value / 1000 for name, value in command.items() if name.endswith("_ms")}
    if command["op"] == "claim":
        return client.claim(command["id"], action, **options)
    cancelled = threading.Event()

    def on_pending(request: v1.Request) -> None:
        say({"pending": request.id})
        if command.get("cancel"):
            cancelled.set()

    return client.gate(action, on_pending=on_pending, cancelled=cancelled.is_set, **options)


def answer(command: dict[str, Any]) -> dict[str, Any]:
    match command["op"]:
        case "keys":
            return {"keys": client.receipt_keys()}
        case "hash":
            return {"hash": action_hash(command["tool"], command["args"])}
        case "verify":
            receipt = verify(command["receipt"], command["tool"], command["args"], command["keys"])
            return {"kind": "valid", "id": receipt.id, "agent": receipt.agent, "voters": receipt.voters}
    with permit_for(command) as permit:
        return {"kind": "permit", "id": permit.request.id, "args": permit.args_json, "receipt": permit.receipt}


for line in sys.stdin:
    try:
        say(answer(json.loads(line)))
    except InvalidReceipt as error:
        say({"kind": error.kind})
    except Refusal as no:
        id = no.request.id if no.request else ""
        say({"kind": no.kind, "cause": no.cause, "id": id, "revise": no.revise, "message": str(no)})
