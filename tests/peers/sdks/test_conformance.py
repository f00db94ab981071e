"""What every SDK must do. Each command here is only asked about."""

import base64
import contextlib
import json
import random
import socket
import subprocess
import threading
import time
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, HTTPServer

import jwt
from conftest import ROOT
from countersign import action_hash, v1
from countersign.testing import Broker
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

SMALL = '{"amount":5}'
SLOW_MACHINE_MS = 60_000


def apply(broker, policy):
    broker.admin.call(v1.ApplyPolicyRequest(text=policy), v1.ApplyPolicyResponse)


def test_policy_allows_denies_and_refuses_what_nobody_waits_for(broker, sdk):
    allowed = sdk.do("gate", SMALL)
    assert (allowed["kind"], allowed["id"], allowed["args"]) == ("permit", "", SMALL)
    assert sdk.do("gate")["cause"] == "unattended"
    apply(broker, '[[rule]]\ntool = "refund"\nverdict = "deny"\nmessage = "Not here."')
    denied = sdk.do("gate", context="chat")
    assert (denied["kind"], denied["cause"]) == ("refused", "rule")
    assert "Not here." in denied["message"]


def test_people_approve_deny_and_ask_for_changes(broker, sdk):
    id = sdk.hold(metadata={"run": "7 é"})
    assert dict(broker.approve().metadata) == {"run": "7 é"}
    assert sdk.answer()["kind"] == "permit"
    assert broker.request(id).outcome.succeeded
    for amount, revise in [(300, False), (400, True)]:
        sdk.hold(json.dumps({"amount": amount}))
        broker.deny(reason="Too much.", revise=revise)
        refusal = sdk.answer()
        assert (refusal["kind"], refusal["revise"]) == ("denied", revise)
        assert refusal["message"].endswith("Too much.")


def test_an_edit_reaches_the_permit_and_its_receipt_with_no_number_rounded(broker, sdk):
    args = '{"order":18446744073709551617,"amount":250,"message":"é😀"}'
    sdk.hold(args, accept_edits=True)
    broker.edit(amount=Decimal("99.10"))
    permit, keys = sdk.answer(), sdk.do("keys")["keys"]
    assert permit["args"] == args.replace("250", "99.10")
    valid = sdk.do("verify", permit["args"], receipt=permit["receipt"], keys=keys)
    assert (valid["kind"], valid["agent"], valid["voters"]) == ("valid", "local", ["admin"])
    for other in [args, permit["args"].replace("617", "616")]:
        assert sdk.do("verify", other, receipt=permit["receipt"], keys=keys) == {"kind": "other_action"}

    key = jwt.PyJWKSet.from_json(keys)[jwt.get_unverified_header(permit["receipt"])["kid"]]
    claims = jwt.decode(permit["receipt"], key, algorithms=["EdDSA"], issuer="countersign")
    assert (claims["jti"], claims["action_hash"]) == (valid["id"], action_hash("refund", permit["args"]))


def test_a_worker_resumes_later_and_an_approval_is_spent_once(broker, new_sdk):
    pending = new_sdk().do("gate", context="chat", patience_ms=0, accept_edits=True)
    assert pending["kind"] == "pending"
    later, id = new_sdk(), pending["id"]
    assert later.do("claim", id=id)["kind"] == "pending"
    broker.edit(amount=100)
    assert later.do("claim", id=id)["kind"] == "failed"
    assert later.do("claim", id=id, accept_edits=True)["args"] == '{"amount":100}'
    assert later.do("claim", id=id, accept_edits=True)["kind"] == "spent"


def test_a_session_rejoins_and_a_key_permits_once(broker, sdk):
    ask = {"context": "chat", "session": "talk", "patience_ms": 0}
    assert sdk.do("gate", **ask)["id"] == sdk.do("gate", key="k", **ask)["id"]
    broker.approve()
    assert [sdk.do("gate", key="k", **ask)["kind"] for _ in range(2)] == ["permit", "spent"]


def test_a_request_expires_or_is_withdrawn(broker, sdk):
    expired = sdk.do("gate", context="chat", timeout_ms=1000)
    assert (sdk.answer() if "pending" in expired else expired)["kind"] == "expired"
    id = sdk.hold(cancel=True)
    assert sdk.answer()["kind"] == "cancelled"
    assert broker.request(id).state == v1.STATE_CANCELLED


def test_a_wait_rides_out_a_restart_and_fails_closed_at_its_deadline(broker, sdk):
    sdk.hold()
    broker.stop()
    broker.start()
    broker.approve()
    assert sdk.answer()["kind"] == "permit"

    sdk.hold(timeout_ms=3000)
    broker.stop()
    assert sdk.answer()["kind"] in ("unreachable", "expired")
    unreached = sdk.do("gate", SMALL, reach_within_ms=200)
    assert unreached["kind"] == "unreachable"
    assert broker.url not in unreached["message"]


class Impostor(BaseHTTPRequestHandler):
    """What a captive portal or a misrouted proxy might say."""

    def do_POST(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"<html>permitted: true</html>")

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def not_brokers():
    """One address that refuses, one that says nothing, and one that says something else."""
    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0)) as silent:
        closed.bind(("127.0.0.1", 0))
        with HTTPServer(("127.0.0.1", 0), Impostor) as impostor:
            threading.Thread(target=impostor.serve_forever, args=(0.02,), daemon=True).start()
            yield [f"http://127.0.0.1:{each.getsockname()[1]}" for each in (closed, silent, impostor.socket)]
            impostor.shutdown()


def test_a_call_moves_on_to_a_broker_that_answers_and_nothing_else_permits(broker, new_sdk):
    with not_brokers() as others:
        sdk = new_sdk(COUNTERSIGN_URL=",".join([*others, broker.url]))
        assert sdk.do("gate", SMALL, reach_within_ms=SLOW_MACHINE_MS)["kind"] == "permit"
        for other in others[1:]:
            assert new_sdk(COUNTERSIGN_URL=other).do("gate", SMALL, reach_within_ms=200)["kind"] == "unreachable"


def test_what_cannot_be_checked_is_refused_even_with_approvals_off(broker, sdk, new_sdk):
    apply(broker, 'mode = "off"')
    for args in ['{"a":1,"a":2}', "[]", '{"a":', '{"a":"\\ud800"}', json.dumps({"a": "x" * (12 << 20)})]:
        refusal = sdk.do("gate", args, reach_within_ms=SLOW_MACHINE_MS)
        assert (refusal["kind"], "cannot be checked" in refusal["message"]) == ("failed", True), args[:20]
    assert new_sdk(COUNTERSIGN_TOKEN="wrong").do("gate")["kind"] == "failed"


def test_the_disk_is_seen_where_there_is_one(broker, sdk, tmp_path):
    apply(broker, 'preset = "coding"')
    observed = ROOT / "tests/e2e/broker/observed"
    subprocess.run([observed / "lay-out"], cwd=tmp_path, check=True)
    sdk.place["cwd"] += "/shop"

    def verdict(tool, rest, **options):
        answer = sdk.do("gate", json.dumps({"command": rest}) if tool == "shell" else rest, tool, **options)
        return {"permit": "allow", "unattended": "ask"}[answer.get("cause") or answer["kind"]]

    if sdk.name == "fetch":
        assert (verdict("shell", "cat notes"), verdict("shell", "cat ~/.ssh/id_ed25519")) == ("allow", "ask")
        return
    cases = [line.split(" ", 2) for line in (observed / "cases.txt").read_text().splitlines() if line[:1] not in "#"]
    assert len(cases) > 40
    assert [case for case in cases if verdict(*case[1:]) != case[0]] == []

    assert verdict("shell", "touch try.py", session="talk") == "allow"
    own, deadline = tmp_path / "shop/try.py", time.monotonic() + SLOW_MACHINE_MS / 1000
    # A look allows for the time that its call took, so a file from the first moment may count as older.
    while not own.exists() or verdict("shell", "rm try.py", session="talk") != "allow":
        assert time.monotonic() < deadline, "the conversation's own file never became removable"
        own.unlink(missing_ok=True)
        own.write_text("x")
    (tmp_path / "shop/shop.db").write_text("changed since")
    assert verdict("shell", "rm shop.db", session="talk") == "ask"


def test_the_hash_is_that_of_the_shared_vectors(sdk):
    for vector in json.loads((ROOT / "receipt/vectors.json").read_text()):
        expected = {"hash": vector["hash"]} if vector["hash"] else {"kind": "bad_arguments"}
        assert sdk.do("hash", vector["args"], vector["tool"]) == expected, vector


def test_random_numbers_and_text_hash_alike(sdk):
    draw = random.Random(16)

    def number():
        fraction = draw.choice(["", f".{draw.randrange(10**6):0{draw.randint(6, 12)}}", ".0"])
        exponent = draw.choice(["", "", f"e{draw.randint(-30, 30)}", f"E+{draw.randint(0, 25):03}"])
        return f"{draw.choice(['', '-'])}{draw.randrange(10 ** draw.randint(0, 24))}{fraction}{exponent}"

    def text():
        ranges = [(0, 0x7F), (0x80, 0xD7FF), (0xE000, 0xFFFF), (0x10000, 0x10FFFF)]
        return "".join(chr(draw.randint(*draw.choice(ranges))) for _ in range(draw.randint(1, 3)))

    for _ in range(100):
        fields = (
            f"{json.dumps(key, ensure_ascii=draw.random() < 0.5)}:{number()}" for key in {text(): 0 for _ in range(9)}
        )
        args = "{" + ",".join(fields) + "}"
        assert sdk.do("hash", args) == {"hash": action_hash("refund", args)}, args


def test_a_receipt_that_is_forged_foreign_or_old_permits_nothing(sdk):
    receipt, keys = sdk.do("gate", SMALL)["receipt"], sdk.do("keys")["keys"]
    header, claims = jwt.get_unverified_header(receipt), jwt.decode(receipt, options={"verify_signature": False})
    own = Ed25519PrivateKey.generate()
    own_keys = json.dumps(
        {"keys": [jwt.algorithms.OKPAlgorithm.to_jwk(own.public_key(), True) | {"kid": header["kid"]}]}
    )
    public = base64.urlsafe_b64decode(json.loads(keys)["keys"][0]["x"] + "=")
    with Broker() as other:
        foreign_keys = other.admin.receipt_keys()

    def signed(key=own, algorithm="EdDSA", **changes):
        return jwt.encode(claims | changes, key, algorithm, {"kid": header["kid"]})

    for token, against, kind in [
        (f" {receipt}\r\n", keys, "valid"),
        (signed(iat=claims["iat"] + 30), own_keys, "valid"),
        (receipt, foreign_keys, "unknown_key"),
        (signed(), keys, "bad_signature"),
        (signed(None, "none"), keys, "malformed"),
        (signed(public, "HS256"), keys, "malformed"),
        (signed(exp=claims["iat"] - 1), own_keys, "expired"),
        (signed(iss="other"), own_keys, "malformed"),
        *((junk, keys, "malformed") for junk in ["", "a.b.c", "é", receipt + "." * 100_000]),
    ]:
        assert sdk.do("verify", SMALL, receipt=token, keys=against)["kind"] == kind, token[:80]
    assert sdk.do("verify", SMALL, "payout", receipt=receipt, keys=keys)["kind"] == "other_action"
