"""Two brokers of one cluster, on a real NATS server."""

import shutil
import signal
import threading

import pytest
from conftest import PATIENCE, in_background
from countersign import Action, Client, Refusal, v1


def test_a_first_call_outlasts_an_election(nats, new_broker):
    broker = new_broker("broker", options=["--cluster", "--nats", nats.url])
    nats.process.send_signal(signal.SIGSTOP)
    threading.Timer(6, nats.process.send_signal, [signal.SIGCONT]).start()
    with pytest.raises(Refusal) as refusal:
        Client(broker.url, broker.token).gate(Action("deploy"), context="cron")
    assert refusal.value.request.state == v1.STATE_REFUSED


def test_a_wait_and_a_follower_move_to_the_broker_that_is_left(nats, new_broker, tmp_path):
    options = ["--cluster", "--nats", nats.url]
    first = new_broker("first", options=options)
    (tmp_path / "second").mkdir()
    for file in ("key", "agent.token", "admin.token"):
        shutil.copy(first.home / file, tmp_path / "second")
    second = new_broker("second", options=options)

    client = Client(f"{first.url},{second.url}", first.token)
    with client.follow() as events:
        waiting = in_background(client.gate, Action("deploy"), context="chat", reach_within=PATIENCE)
        held = second.next_pending()
        seen = [in_background(next, events)()]
        first.kill()
        second.approve(held)
        with waiting() as permit:
            assert permit.request.id == held.id
        while seen[-1].kind != v1.EVENT_KIND_REPORTED:
            seen.append(in_background(next, events)())

    [request] = second.requests()
    assert (request.id, request.state, request.outcome.succeeded) == (held.id, v1.STATE_CLAIMED, True)
    trail = second.admin.call(v1.ListEventsRequest(page_size=1000), v1.ListEventsResponse).events
    assert [event.kind for event in seen] == [event.kind for event in trail if event.request_id == held.id]
