"""What the chart renders, and what the API server makes of it."""

import json
import re

import pytest
import tomllib
import yaml
from conftest import CHART, DEPLOY, REPOSITORY, eventually, example_values

EVERYTHING = {
    "gateway": {"enabled": True, "settings": "[slack]", "secretName": "chat"},
    "tls": {"issuerRef": {"name": "private", "kind": "ClusterIssuer"}},
    "ingress": {"enabled": True, "host": "approve.example", "gatewayHost": "chat.example", "secretName": "public"},
    "monitoring": {"serviceMonitor": True, "alerts": True, "dashboard": True, "labels": {"release": "prometheus"}},
    "broker": {
        "env": [{"name": "OTEL_SERVICE_NAME", "value": "gate"}],
        "nodeSelector": {"pool": "gate"},
        "tolerations": [{"key": "gate", "operator": "Exists"}],
        "storage": {"className": "fast"},
    },
    "imagePullSecrets": [{"name": "registry"}],
}
OUTSIDE_NATS = {
    "tls": {"enabled": False},
    "nats": {"urls": ["tls://a.example:4223", "tls://b.example"], "auth": "credentials"},
}


@pytest.fixture
def render(machine):
    machine.run(DEPLOY / "helm/new-secrets", "gate", "ops", "made")

    def render(*values, status=0):
        files = ["--values=made/values.yaml"]
        for number, each in enumerate(values):
            (machine.folder / f"{number}.json").write_text(json.dumps(each))
            files.append(f"--values={number}.json")
        ended = machine.run("helm", "template", "gate", CHART, "--namespace=ops", *files, status=status)
        objects = filter(None, yaml.safe_load_all(ended.stdout))
        return ended.stderr if status else {(each["kind"], each["metadata"]["name"]): each for each in objects}

    return render


def pods(objects):
    kinds = ("StatefulSet", "Deployment", "Job")
    return {name: each["spec"]["template"] for (kind, name), each in objects.items() if kind in kinds}


def stand_in_definition(kind, group):
    """The operators' own schemas are not at hand, so the server checks only these objects' metadata."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    names = {"kind": kind, "plural": f"{kind.lower()}s"}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{names['plural']}.{group}"},
        "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": versions},
    }


def test_every_part_installs_under_the_restricted_level_with_no_warning(kubernetes):
    prometheus = "monitoring.coreos.com"
    for kind in [("ServiceMonitor", prometheus), ("PrometheusRule", prometheus), ("Certificate", "cert-manager.io")]:
        kubernetes.kubectl("default", "create", "--filename", "-", stdin=json.dumps(stand_in_definition(*kind)))
    # It fails at once on a definition that has no conditions yet.
    established = ["kubectl", "wait", "--for=condition=Established", "crd", "--all"]
    eventually("the definitions", lambda: kubernetes.run(*established, status=None).returncode == 0)
    kubernetes.create_namespace("everything")
    kubernetes.install("everything", example_values(), EVERYTHING)

    workloads = kubernetes.get("everything", "statefulsets,deployments,jobs")["items"]
    assert len(workloads) == 5
    for workload in workloads:
        spec = workload["spec"]["template"]["spec"]
        spec["volumes"].append({"name": "data", "emptyDir": {}})
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "probe"}, "spec": spec}
        create = ["kubectl", "--namespace=everything", "create", "--dry-run=server", "--filename=-"]
        assert kubernetes.run(*create, stdin=json.dumps(pod)).stderr == ""
        assert all(container["resources"]["requests"].keys() == {"cpu", "memory"} for container in spec["containers"])
    # The server does check.
    del spec["securityContext"]
    assert "violates PodSecurity" in kubernetes.run(*create, stdin=json.dumps(pod), status=1).stderr


def test_an_outside_nats_takes_the_place_of_the_charts_own(kubernetes):
    kubernetes.create_namespace("outside")
    kubernetes.install("outside", OUTSIDE_NATS)
    assert len(kubernetes.get("outside", "statefulsets")["items"]) == 1
    settings = tomllib.loads(kubernetes.get("outside", "configmap/countersign-broker")["data"]["countersign.toml"])
    assert settings["nats"]["url"] == "tls://a.example:4223,tls://b.example"
    assert settings["nats"].keys() == {"url", "credentials_file", "ca_file"}
    assert settings["allow_plaintext"]
    egress = kubernetes.get("outside", "networkpolicy/countersign-broker")["spec"]["egress"]
    assert {port["port"] for rule in egress for port in rule["ports"]} == {53, 4222, 4223}


def test_a_render_is_repeatable_and_holds_no_secret(render, machine):
    objects = render(example_values(), EVERYTHING)
    assert objects == render(example_values(), EVERYTHING)
    assert "Secret" not in {kind for kind, _ in objects}
    machine.run("helm", "lint", "--strict", CHART, "--values=made/values.yaml")


def test_new_policy_or_jobs_restart_nothing_and_new_settings_only_the_brokers(render):
    before = pods(render(example_values()))
    assert pods(render(example_values(), {"policy": 'preset = "coding"', "cron": {"jobs": ""}})) == before
    after = pods(render(example_values(), {"broker": {"settings": 'retention = "30d"'}}))
    assert [name for name in before if before[name] != after[name]] == ["gate-countersign-broker"]


def test_a_pod_is_given_only_the_secrets_that_it_needs(render, machine):
    secrets = (machine.folder / "made/secrets.yaml").read_text()
    made = {each["metadata"]["name"]: each["data"] for each in yaml.safe_load_all(secrets)}
    given = {}
    for name, pod in pods(render(example_values(), EVERYTHING)).items():
        sources = [
            source for volume in pod["spec"]["volumes"] for source in volume.get("projected", {}).get("sources", [])
        ]
        keys = given[name.removeprefix("gate-countersign-")] = set()
        for secret in (source["secret"] for source in sources if "secret" in source):
            wanted = {item["key"] for item in secret.get("items", [])} or set(made[secret["name"]])
            assert wanted <= set(made[secret["name"]])
            keys |= wanted - {"ca.crt", "tls.crt"}
    assert given == {
        "broker": {"key", "nats-broker", "tls.key"},
        "gateway": {"gateway-token", "nats-worker"},
        "cron": {"cron-token"},
        "policy": {"admin-token"},
        "nats": {"nats-broker", "nats-worker", "nats-route", "tls.key"},
    }


def test_every_selector_finds_one_kind_of_pod_and_every_pod_has_a_network_policy(render):
    objects = render(example_values(), EVERYTHING)

    def selected(labels):
        (name,) = [name for name, pod in pods(objects).items() if labels.items() <= pod["metadata"]["labels"].items()]
        return name.removeprefix("gate-countersign-")

    callers = {}
    for (kind, _), each in objects.items():
        if kind == "Service":
            selected(each["spec"]["selector"])
        elif kind == "PodDisruptionBudget":
            selected(each["spec"]["selector"]["matchLabels"])
        elif kind == "NetworkPolicy":
            peers = [peer for rule in each["spec"].get("ingress", []) for peer in rule["from"] if "podSelector" in peer]
            name = selected(each["spec"]["podSelector"]["matchLabels"])
            callers[name] = {selected(peer["podSelector"]["matchLabels"]) for peer in peers}
    closed = {"gateway": set(), "cron": set(), "policy": set()}
    assert callers == {"broker": {"gateway", "cron", "policy"}, "nats": {"broker", "gateway", "nats"}, **closed}


def test_new_secrets_certifies_the_charts_names_and_never_replaces_a_key(render, machine):
    hosts = set(re.findall(r"([\w.-]+\.svc):(\d+)", str(render())))
    assert len(hosts) == 7
    for host, port in hosts:
        certificate = "made/broker.crt" if port == "7744" else "made/nats.crt"
        machine.run(
            "openssl", "verify", "-x509_strict", "-CAfile", "made/ca.crt", "-verify_hostname", host, certificate
        )
    key = (machine.folder / "made/key").read_text()
    machine.run(DEPLOY / "helm/new-secrets", "gate", "ops", "made", status=1)
    assert (machine.folder / "made/key").read_text() == key


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"brokers": {}}, "brokers"),
        ({"broker": {"namespace": "a.>"}}, "namespace"),
        ({"tokens": [{"name": "admin", "role": "admin", "sha256": "cst_a"}]}, "sha256"),
        ({"tokens": []}, "needs a token with the role admin"),
        ({"nats": {"urls": ["nats://user:password@a.example"]}}, "urls"),
        ({"nats": {"auth": "credentials"}}, "set nats.urls"),
        ({"gateway": {"enabled": True}}, "gateway.settings"),
        ({"ingress": {"enabled": True}}, "ingress.host"),
        ({"serviceAccountTokens": {"enabled": True}}, "serviceAccountTokens.issuer"),
    ],
)
def test_a_mistake_in_the_values_is_named(render, values, complaint):
    assert complaint in render(values, status=1)


def test_the_values_in_the_manual_render(render):
    examples = re.findall(r"```yaml\n(.*?)```", (REPOSITORY / "docs/deploy.md").read_text(), re.DOTALL)
    assert examples
    for example in examples:
        assert render(yaml.safe_load(example)) != render()


def test_large_numbers_reach_the_settings_as_integers(render):
    objects = render({"broker": {"snapshotEvery": 2_000_000}, "nats": {"streamMaxMessages": 30_000_000}})
    [text] = filter(None, (each.get("data", {}).get("countersign.toml") for each in objects.values()))
    settings = tomllib.loads(text)
    assert repr([settings["cluster"]["snapshot_every"], settings["stream"]["max_messages"]]) == "[2000000, 30000000]"
