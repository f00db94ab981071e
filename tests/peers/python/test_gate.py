"""Asking, with both clients."""

import asyncio
import os
import pickle
import signal
import subprocess
import sys
import threading
from decimal import Decimal
from pathlib import Path

import pytest
from conftest import PATIENCE, POLICY, ROOT, eventually, in_background
from countersign import Action, AsyncClient, Client, Refusal, RefusalKind, agate, gate, gated, v1

DEPLOY = Action("deploy", {"service": "shop"})
ALLOW_PING = POLICY + '[[rule]]\nname = "ping"\ntool = ["ping"]\nverdict = "allow"\n'


@pytest.fixture(params=["sync", "asyncio"])
def ask(request, broker):
    def ask(action=DEPLOY, **options):
        options.setdefault("context", "chat")
        if request.param == "sync":
            return Client().gate(action, **options)
        return asyncio.run(AsyncClient().gate(action, **options))

    return ask


def refusal_of(function, *args, **kwargs):
    with pytest.raises(Refusal) as raised:
        function(*args, **kwargs)
    return raised.value


def brokers_refusal_of(function, *args, **kwargs):
    """A short wait gives the broker only two seconds more to answer, so this asks until it has."""

    def look():
        refusal = refusal_of(function, *args, **kwargs)
        return refusal.kind != "unreachable" and refusal

    return eventually("the broker's own answer", look)


def test_a_rule_permits_at_once(broker, ask):
    broker.apply(ALLOW_PING)
    assert ask(Action("ping")).request.basis == v1.BASIS_RULE


def test_an_approval_is_waited_for_and_claimed(broker, ask, workspace, monkeypatch):
    trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    monkeypatch.setenv("TRACEPARENT", trace)
    monkeypatch.setenv("COUNTERSIGN_SITE", "prod")
    seen = []
    permit = in_background(ask, session="s1", reason="release day", on_pending=seen.append)
    held = broker.approve()
    assert permit().request.state == v1.STATE_CLAIMED
    assert [request.id for request in seen] == [held.id]
    assert (held.session, held.context, held.site, held.traceparent) == ("s1", v1.CONTEXT_CHAT, "prod", trace)
    assert (held.card.reason, held.card.cwd) == ("release day", str(workspace))


def test_a_denial_is_raised_with_its_reason_even_across_threads(broker, ask):
    answer = in_background(ask)
    broker.deny(reason="wrong cluster")
    refusal = refusal_of(answer)
    assert (refusal.kind, refusal.error) == (RefusalKind.DENIED, None)
    assert "wrong cluster" in str(refusal)
    assert pickle.loads(pickle.dumps(refusal)).kind == "denied"


def test_unattended_is_the_default_and_is_refused_at_once(broker):
    refusal = refusal_of(gate, DEPLOY)
    assert (refusal.kind, refusal.cause) == ("refused", "unattended")


@pytest.mark.parametrize("timeout", [0, 0.3])
def test_silence_expires(broker, ask, timeout):
    # A slow broker's word on the expiry may come after the caller's own deadline.
    assert refusal_of(ask, timeout=timeout).kind in ("expired", "pending", "unreachable")
    eventually("the expiry", lambda: broker.requests(v1.STATE_EXPIRED))


def test_an_expiry_is_told_as_one(broker, ask):
    broker.apply(POLICY + 'timeout = "1s"')
    assert brokers_refusal_of(ask).kind == "expired"


def test_a_caller_out_of_patience_leaves_a_request_to_rejoin(broker, ask):
    refusal = brokers_refusal_of(ask, session="s1", patience=0.1)
    assert refusal.kind == "pending"
    assert "rejoins" in str(refusal)
    broker.approve()
    assert ask(session="s1").request.id == refusal.request.id


def test_a_deferred_job_is_approved_between_runs(broker, ask):
    broker.apply(POLICY + 'unattended = "defer"')
    assert refusal_of(ask, session="nightly", context="cron").kind == "pending"
    held = broker.approve()
    assert ask(session="nightly", context="cron").request.id == held.id


def test_an_approval_is_claimed_once_and_only_for_its_action(broker):
    client = Client()
    id = brokers_refusal_of(client.gate, DEPLOY, context="chat", key="k1", patience=0).request.id
    assert refusal_of(client.claim, id, DEPLOY).kind == "pending"
    broker.approve()
    assert refusal_of(client.claim, id, Action("deploy", {"service": "bank"})).error.reason == "action_changed"
    assert asyncio.run(AsyncClient().claim(id, DEPLOY)).request.state == v1.STATE_CLAIMED
    assert refusal_of(client.claim, id, DEPLOY).kind == "spent"
    assert refusal_of(client.gate, DEPLOY, context="chat", key="k1").kind == "spent"


def test_two_callers_in_one_session_need_two_approvals(broker, ask):
    waiting = []
    permits = [in_background(ask, session="s1", on_pending=waiting.append) for _ in range(2)]
    eventually("both to wait", lambda: len(waiting) == 2)
    approved = {broker.approve().id, broker.approve().id}
    assert {permit().request.id for permit in permits} == approved
    assert len(approved) == 2


def test_a_wait_outlasts_a_crash_of_the_broker(broker, ask):
    waiting = threading.Event()
    permit = in_background(ask, on_pending=lambda _: waiting.set())
    assert waiting.wait(PATIENCE)
    broker.kill()
    broker.start()
    assert broker.approve().id == permit().request.id


@pytest.mark.parametrize("failure", ["kill", "hang"])
def test_a_broker_that_is_down_permits_nothing_and_blames_nobody(broker, ask, failure):
    broker.apply(ALLOW_PING)
    getattr(broker, failure)()
    refusal = refusal_of(ask, Action("ping"), reach_within=0.3)
    assert refusal.kind == "unreachable"
    assert "Nobody has decided against it" in str(refusal)
    assert broker.url in str(refusal.error)
    assert broker.url not in str(refusal)


def test_a_deadline_holds_when_the_broker_dies_in_the_wait(broker, ask):
    def ask_and_kill():
        refusal = refusal_of(ask, timeout=2, on_pending=lambda _: broker.kill())
        # A slow broker may use up the two seconds before the wait begins.
        return broker.process.poll() is not None and refusal

    refusal = eventually("a wait", ask_and_kill)
    assert refusal.kind == "unreachable"
    assert refusal.request.id


def test_cancelling_withdraws_the_request(broker, ask):
    stop = threading.Event()
    answer = in_background(ask, cancelled=stop.is_set)
    held = broker.next_pending()
    stop.set()
    assert refusal_of(answer).kind == "cancelled"
    broker.reaches(held.id, v1.STATE_CANCELLED)


def test_tasks_wait_side_by_side_and_a_cancelled_one_withdraws(broker):
    async def story():
        waiting = asyncio.Queue()
        actions = [Action("deploy", {"n": n}) for n in range(40)]
        options = {"context": "chat", "on_pending": waiting.put_nowait, "reach_within": PATIENCE}
        tasks = [asyncio.create_task(agate(each, **options)) for each in actions]
        for _ in tasks:
            await asyncio.wait_for(waiting.get(), PATIENCE)
        tasks[0].cancel()
        with pytest.raises(asyncio.CancelledError):
            await tasks[0]
        eventually("the withdrawal", lambda: broker.requests(v1.STATE_CANCELLED))
        for request in broker.requests(v1.STATE_PENDING):
            broker.approve(request)
        return await asyncio.gather(*tasks[1:])

    assert len({permit.request.id for permit in asyncio.run(story())}) == 39
    assert len(broker.requests(v1.STATE_CANCELLED)) == 1


def test_ctrl_c_withdraws_the_request(broker):
    script = (
        "import signal, countersign as c; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "c.gate(c.Action('deploy'), context='cli'); open('made.txt', 'w')"
    )
    process = subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE, text=True)
    held = broker.next_pending()
    process.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in process.communicate(timeout=PATIENCE)[1]
    broker.reaches(held.id, v1.STATE_CANCELLED)
    assert not Path("made.txt").exists()


def test_the_agents_switch_is_read_each_time_and_counts_only_where_policy_says(broker, monkeypatch):
    monkeypatch.setenv("COUNTERSIGN_YOLO", " True ")
    assert refusal_of(gate, DEPLOY).cause == "unattended"
    broker.apply(POLICY + "[agents.local]\nself_bypass = true")
    assert gate(DEPLOY).request.basis == v1.BASIS_WISH
    assert broker.tools_allowed_by(v1.BASIS_WISH) == ["deploy"]
    for off in ["0", "false", "off", "", "maybe"]:
        monkeypatch.setenv("COUNTERSIGN_YOLO", off)
        assert refusal_of(gate, DEPLOY).cause == "unattended"


@pytest.mark.parametrize(
    ("args", "why"),
    [
        ('{"a": 1, "a": 2}', "duplicate key"),
        ("[1]", "JSON object"),
        ({"a": float("nan")}, "cannot be written as JSON"),
        ({"a": object()}, "cannot be written as JSON"),
        ({"a": "\ud800"}, "not valid Unicode"),
        ({"a": "x" * (4 << 20)}, "action_bytes"),
        ({"a": "x" * (12 << 20)}, "action_bytes"),
    ],
    ids=["duplicate", "array", "nan", "object", "surrogate", "large", "huge"],
)
def test_what_cannot_be_checked_is_refused_even_with_approvals_off(broker, args, why):
    broker.apply(POLICY + 'mode = "off"')
    refusal = refusal_of(lambda: gate(Action("deploy", args), reach_within=PATIENCE))
    assert refusal.kind == "failed"
    assert why in str(refusal)


def test_the_disk_is_seen(broker, workspace, ask):
    broker.apply(POLICY + 'preset = "coding"')
    subprocess.run([ROOT / "tests/e2e/broker/observed/lay-out"], check=True)
    place = {"project": workspace / "shop", "cwd": workspace / "shop", "home": workspace}
    ask(Action.shell("cat alias.rs", **place), context="headless")
    assert refusal_of(ask, Action.shell("cat notes", **place), context="headless").cause == "unattended"


def test_a_decimal_is_a_number_to_a_condition(broker):
    broker.apply(POLICY + '[[rule]]\ntool = "refund"\nwhen = "args.amount <= 20"\nverdict = "allow"')
    assert Action("refund", {"amount": Decimal("5.00")}).args == '{"amount": 5.00}'
    gate(Action("refund", {"amount": Decimal("5.00")}))
    assert refusal_of(gate, Action("refund", {"amount": Decimal("20.01")})).cause == "unattended"


def test_a_denied_path_is_denied_through_a_link(broker, workspace):
    broker.apply(POLICY + f'mode = "off"\n[[rule]]\nname = "vault"\nwrite = ["{workspace}/vault/**"]\nverdict = "deny"')
    os.symlink("vault", "door")
    assert refusal_of(gate, Action.write_file("door/new.txt", "")).cause == "rule"
    assert gate(Action.write_file("new.txt", "")).request.basis == v1.BASIS_MODE


def test_a_program_is_quoted_word_by_word():
    assert Action.program(["echo", "a; b", Path("c")]).args == """{"command": "echo 'a; b' c"}"""


def test_a_decorated_function_runs_only_when_approved(broker):
    class Shop:
        @gated(context="chat")
        def refund(self, order: int, amount=Decimal("9.50")):
            Path(f"{order}.txt").write_text(str(amount))
            return order

    done = in_background(Shop().refund, 1)
    held = broker.next_pending()
    assert held.tool == "refund"
    assert "9.50" in held.card.body
    assert not Path("1.txt").exists()
    broker.approve(held)
    assert done() == 1
    assert broker.get(held.id).outcome.succeeded

    done = in_background(Shop().refund, order=2)
    broker.deny()
    assert refusal_of(done).kind == "denied"
    assert os.listdir() == ["1.txt"]


def test_a_decorated_coroutine_reports_its_failure_without_the_text(broker):
    @gated(action=Action.write_file, context="chat")
    async def save(path, content):
        raise OSError("a secret")

    done = in_background(asyncio.run, save("made.txt", content="hello"))
    held = broker.approve()
    with pytest.raises(OSError, match="a secret"):
        done()
    assert held.tool == "write_file"
    assert broker.get(held.id).outcome == v1.Outcome(succeeded=False, detail="OSError")


def test_a_lost_report_does_not_fail_an_action_that_has_happened(broker, caplog):
    @gated(context="chat")
    def deploy():
        broker.kill()
        return "deployed"

    done = in_background(deploy)
    broker.approve()
    assert done() == "deployed"
    assert "is not recorded" in caplog.text


def test_a_generator_cannot_be_decorated():
    def steps():
        yield

    with pytest.raises(TypeError, match="generator"):
        gated(steps)


def test_a_directory_does_not_move_the_project(broker, workspace, monkeypatch):
    broker.apply(POLICY + 'preset = "coding"')
    assert gate(Action.shell("touch a", cwd="web"))
    assert refusal_of(gate, Action.shell("touch a", cwd="../other")).cause == "unattended"
    assert gate(Action.shell("touch a", cwd="../other", project="../other"))
    monkeypatch.setenv("COUNTERSIGN_PROJECT", str(workspace.with_name("other")))
    assert refusal_of(gate, Action.shell("touch a")).cause == "unattended"


def test_a_read_only_hint_counts_where_policy_trusts_it(broker):
    broker.apply(POLICY + 'trust_read_only = ["crm.*"]')
    assert gate(Action("crm.list"), read_only_hint=True)
    assert refusal_of(gate, Action("crm.list")).cause == "unattended"
    assert refusal_of(gate, Action("bank.list"), read_only_hint=True).cause == "unattended"


@pytest.mark.parametrize("is_async", [False, True])
def test_a_decorated_function_does_not_run_with_arguments_that_changed_in_the_wait(broker, is_async):
    tables, dropped = ["scratch"], []

    def drop(tables):
        dropped.extend(tables)

    async def drop_async(tables):
        dropped.extend(tables)

    def change_and_approve(request):
        tables.append("orders")
        broker.approve()

    decorate = gated(context="chat", on_pending=change_and_approve)
    refusal = refusal_of(lambda: asyncio.run(decorate(drop_async)(tables)) if is_async else decorate(drop)(tables))
    assert "arguments changed" in str(refusal)
    assert not dropped
