"""Prometheus's own tool reads the alerts and the dashboard's queries."""

import json

import pytest
import yaml
from conftest import CHART

ALERTS = CHART / "monitoring/alerts.yaml"
HEALTHY = {
    "up{@}": "1x60",
    "countersign_ready{@}": "1x60",
    "countersign_frozen{@}": "0x60",
    "countersign_bus_lag_events{@}": "3x60",
    'countersign_requests_total{@, outcome="refused", cause="rule"}': "0+9x60",
    'countersign_cron_runs_total{@, outcome="succeeded"}': "0+1x60",
    'countersign_commit_duration_seconds_bucket{@, le="0.1"}': "0+50x60",
    'countersign_commit_duration_seconds_bucket{@, le="1"}': "0+50x60",
    'countersign_commit_duration_seconds_bucket{@, le="+Inf"}': "0+50x60",
}
FIRST_SEEN_LATELY = "_x55 1x5"
TROUBLES = [
    ({}, []),
    ({"countersign_ready{@}": "0x60"}, ["Down", "BrokerNotReady"]),
    ({"up{@}": "0x60", "countersign_ready{@}": "_x60"}, ["Down", "BrokerNotReady"]),
    ({"up{@}": "_x60", "countersign_ready{@}": "_x60"}, ["Down"]),
    ({'up{job="countersign", namespace="ops", instance="b"}': "0x60"}, ["BrokerNotReady"]),
    ({"countersign_frozen{@}": "1x60"}, ["Frozen"]),
    ({'countersign_requests_total{@, outcome="expired"}': "0+1x60"}, ["RequestsExpire"]),
    ({'countersign_requests_total{@, outcome="refused", cause="floor"}': FIRST_SEEN_LATELY}, ["FloorHit"]),
    ({'countersign_requests_total{@, outcome="refused", cause="floor"}': "1x60"}, []),
    ({'countersign_delivery_failures_total{@, platform="slack"}': "0+1x60"}, ["CardsUndelivered"]),
    ({'countersign_cron_runs_total{@, outcome="blocked"}': FIRST_SEEN_LATELY}, ["JobsGoWrong"]),
    ({"countersign_bus_lag_events{@}": "5000x60"}, ["EventsWait"]),
    ({'countersign_commit_duration_seconds_bucket{@, le="0.1"}': "0x60"}, ["SlowCommits"]),
    ({'countersign_pressure{@, resource="disk"}': "0.9x60"}, ["NearALimit"]),
    ({"countersign_store_damaged_records{@}": "2x60"}, ["StoreDamaged"]),
]


@pytest.mark.parametrize(("trouble", "alerts"), TROUBLES)
def test_a_trouble_fires_its_alert_and_no_other(machine, trouble, alerts):
    labels = 'job="countersign", namespace="ops", instance="a"'
    series = [{"series": name.replace("@", labels), "values": values} for name, values in (HEALTHY | trouble).items()]
    firing = [{"labels": f'{{alertname="Countersign{name}"}}', "value": 1} for name in alerts]
    check = {"expr": 'max by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "60m", "exp_samples": firing}
    tests = [{"interval": "1m", "input_series": series, "promql_expr_test": [check]}]
    (machine.folder / "test.yaml").write_text(yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": tests}))
    machine.run("promtool", "test", "rules", "test.yaml")


def test_every_alert_has_a_trouble():
    (group,) = yaml.safe_load(ALERTS.read_text())["groups"]
    assert {rule["alert"] for rule in group["rules"]} == {
        f"Countersign{name}" for _, names in TROUBLES for name in names
    }


def test_the_dashboards_queries_parse(machine):
    panels = json.loads((CHART / "monitoring/dashboard.json").read_text())["panels"]
    queries = [target["expr"].replace("$__rate_interval", "5m") for panel in panels for target in panel["targets"]]
    rules = [{"record": f"query_{number}", "expr": query} for number, query in enumerate(queries)]
    (machine.folder / "rules.yaml").write_text(yaml.safe_dump({"groups": [{"name": "dashboard", "rules": rules}]}))
    assert f"{len(rules)} rules found" in machine.run("promtool", "check", "rules", "rules.yaml").stdout
