"""Following events over a real NATS server."""

import asyncio
import json
import urllib.request

import pytest
from conftest import PATIENCE, eventually, in_background
from countersign import Action, AsyncClient, Client, ConfigError, Refusal, Reset, v1


@pytest.fixture
def broker(nats, new_broker, monkeypatch):
    broker = new_broker("broker", options=["--nats", nats.url])
    monkeypatch.setenv("COUNTERSIGN_HOME", str(broker.home))
    return broker


def refuse_one(session, token=None):
    with Client(token=token) as client, pytest.raises(Refusal):
        client.gate(Action("deploy"), session=session)


def monitored(nats, page):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{nats.monitor}/{page}") as answer:
        return json.load(answer)


def follower_on(nats):
    """The server's own account of the follower's connection, once it has subscribed."""
    connections = monitored(nats, "connz")["connections"]
    return next((each for each in connections if each.get("name") == "countersign local" and each["subscriptions"]), {})


def test_events_come_over_nats_without_the_broker_and_from_the_broker_without_nats(broker, nats):
    other = v1.CreateTokenRequest(name="other", role=v1.ROLE_AGENT)
    other = broker.admin.call(other, v1.CreateTokenResponse, retry=False).secret
    with Client().follow(nats=nats.url) as events:
        eventually("the subscription", lambda: follower_on(nats))
        refuse_one("another agent's", other)
        refuse_one("one")
        last = broker.admin.call(v1.WhoAmIRequest(), v1.WhoAmIResponse).cursor.sequence
        eventually("both events to be published", lambda: monitored(nats, "jsz")["messages"] >= last)
        broker.kill()
        assert in_background(next, events)().session == "one"

        broker.start()
        nats.process.kill()
        refuse_one("two")
        assert in_background(next, events)().session == "two"
        ended = in_background(list, events)
    assert ended() == []


def test_what_the_bus_missed_comes_first_and_nothing_comes_twice(broker, nats):
    async def story():
        async with AsyncClient() as client:
            start = (await client.call(v1.WhoAmIRequest(), v1.WhoAmIResponse)).cursor
            refuse_one("one")
            async with await client.follow(start, nats={"servers": [nats.url]}) as events:
                eventually("the subscription", lambda: follower_on(nats))
                refuse_one("two")
                sessions = [(await anext(events)).session for _ in range(2)]
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(anext(events), 0.2)
                refuse_one("three")
                return [*sessions, (await anext(events)).session]

    assert asyncio.run(asyncio.wait_for(story(), PATIENCE)) == ["one", "two", "three"]
    eventually("the connection to close", lambda: not follower_on(nats))


def test_a_lost_cursor_is_a_reset_and_bad_settings_are_an_error(broker, nats):
    with Client().follow(v1.Cursor(epoch=1, sequence=1_000_000), nats=nats.url) as events:
        assert in_background(next, events)() == Reset()
    with Client().follow(nats={"no_such_keyword": 1}) as events, pytest.raises(ConfigError, match="no_such_keyword"):
        in_background(next, events)()
