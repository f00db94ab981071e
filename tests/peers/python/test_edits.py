"""Edits in the decorator, tested through `countersign.testing` as a user would."""

import asyncio
import datetime
import enum
import functools
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest
from conftest import examples
from countersign import Action, ConfigError, Refusal, Rejected, current_permit, gate, gated, v1, verify
from countersign.testing import Broker

POLICY = """
approvers = ["ana", "ben", "cy"]
quorum = 2
[tools.refund]
editable = ["amount"]
"""


class Speed(enum.Enum):
    SLOW, FAST = "slow", "fast"


@pytest.fixture
def countersign_policy():
    return POLICY


@pytest.fixture
def people(countersign_broker):
    return countersign_broker


def refund_as(kind, **options):
    def refund(amount, /, order=7):
        return {"amount": amount, "permit": current_permit()}

    refund.__annotations__["amount"] = kind
    return gated(context="chat", **options)(refund)


@pytest.mark.parametrize(
    ("kind", "asked", "typed", "expected"),
    [
        (int, 250, "100.0", 100),
        (float, 250, "99.5", 99.5),
        ("Decimal | int", 250, "99.10", Decimal("99.10")),
        (float, 250.5, "100", 100.0),
        (Decimal, Decimal("250.00"), "0.10", Decimal("0.10")),
        (bool, True, False, False),
        (Path, Path("a"), "b/c", Path("b/c")),
        (Speed, Speed.SLOW, "fast", Speed.FAST),
        (datetime.date, datetime.date(2026, 1, 1), "2026-02-03", datetime.date(2026, 2, 3)),
    ],
)
def test_the_function_gets_the_edit_in_its_own_type(people, kind, asked, typed, expected):
    people.on_pending(lambda request: people.edit(request, amount=typed))
    result = refund_as(kind)(asked)
    assert (result["amount"], type(result["amount"])) == (expected, type(expected))
    assert result["countersign"].startswith("ana edited this action")
    permit, keys = result["permit"], people.admin.receipt_keys()
    assert verify(permit.receipt, "refund", {"amount": expected, "order": 7}, keys).voters == ["ana", "ben"]
    assert verify(permit.receipt, "refund", permit.args, keys).request == permit.request.id
    assert list(permit.edits) == ["amount"]


@pytest.mark.parametrize(
    ("kind", "asked", "typed"),
    [(int, 250, "99.5"), (Speed, Speed.SLOW, "warp"), (float, 1.5, "0.1000000000000000000001")],
)
def test_an_edit_that_does_not_fit_is_not_run(people, kind, asked, typed):
    people.on_pending(lambda request: people.edit(request, amount=typed))
    with pytest.raises(Refusal, match="cannot take"):
        refund_as(kind)(asked)
    assert not people.requests()[0].outcome.succeeded


def test_the_model_is_told_in_text_or_as_the_caller_says(people):
    @gated(context="chat")
    async def refund(amount):
        return f"paid {amount} under {current_permit().request.id}"

    people.on_pending(lambda request: people.edit(request, amount=100))
    told = asyncio.run(refund(amount=250))
    assert "amount = 100" in told
    assert told.endswith(f"\n\npaid 100 under {people.requests()[0].id}")
    assert refund_as(int, tell=lambda result, note: (result["amount"], bool(note)))(250) == (100, True)
    with pytest.raises(LookupError):
        current_permit()


@pytest.mark.parametrize("changes", [{}, {"amount": 100}])
def test_a_decorator_below_sees_the_call_as_it_was_made(people, changes):
    @gated(tool="refund", context="chat")
    @functools.wraps(lambda order, amount=250, db=None: None)
    def refund(*args, **kwargs):
        return args, kwargs

    people.on_pending(lambda request: people.edit(request, **changes) if changes else people.approve(request))
    assert refund(7, amount=250) == ((7,), {"amount": 250, **changes})
    assert refund(7, 250) == ((7, changes.get("amount", 250)), {})
    assert refund(order=7) == ((), {"order": 7, **changes})


def test_a_permits_arguments_are_not_rounded(people):
    people.on_pending(lambda request: people.edit(request, amount="99.999999999999999999"))
    permit = gate(Action("refund", {"amount": 250, "fee": 0.1}), context="chat", accept_edits=True)
    assert permit.args == {"amount": Decimal("99.999999999999999999"), "fee": 0.1}


def test_only_an_asker_that_can_apply_an_edit_is_offered_one(people):
    def approve_as_it_is(request):
        with pytest.raises(Rejected, match="cannot be edited"):
            people.edit(request, amount=1)
        people.approve(request)

    people.on_pending(approve_as_it_is)
    assert gate(Action("refund", {"amount": 2.5}), context="chat").args == {"amount": 2.5}
    assert "countersign" not in refund_as(int, accept_edits=False)(250)
    assert refund_as(int, action=lambda amount, order: Action("refund", {"amount": amount}))(250)["amount"] == 250
    with pytest.raises(TypeError, match="cannot be turned back"):
        gated(action=Action.shell, accept_edits=True)


def test_the_test_broker_reports_what_went_wrong(monkeypatch):
    with pytest.raises(ConfigError, match="quorom"):
        Broker("quorom = 2")
    with pytest.raises(ZeroDivisionError), Broker() as broker:
        for name, value in broker.environment.items():
            monkeypatch.setenv(name, value)
        broker.on_pending(lambda request: 1 / 0)
        with pytest.raises(Refusal):
            gate(Action("deploy"), context="chat")
        assert len(broker.requests(v1.STATE_CANCELLED)) == 1


def test_the_manuals_test_passes(tmp_path):
    page = "docs/reference/applications.md"
    (tmp_path / "policy.toml").write_text(examples(page, "toml")[0])
    (tmp_path / "test_shop.py").write_text(examples(page, "python")[0] + examples(page, "python")[-1])
    subprocess.run([sys.executable, "-m", "pytest", "-q", "-p", "no:langsmith_plugin"], cwd=tmp_path, check=True)
