"""What the chart renders, and what the API server makes of it."""

import json
import re

import pytest
import tomllib
import yaml
from conftest import CHART, DEPLOY, REPOSITORY, eventually, example_values, template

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
    "backup": {"enabled": True},
}
SIGN_ON = {
    "broker": {"publicUrl": "https://approve.example"},
    "oidc": {"enabled": True, "issuer": "https://login.example", "clientId": "countersign"},
}
POOL = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "pool", "operator": "Exists"}]}]}
APART = [{"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"team": "007"}}}]
AWKWARD = 'a "b" \\ #c: {{ .Release.Name }} <no value> é😀\n[x]\ty\a'
EXTRAS = {
    "extraEnv": [{"name": "EXTRA", "value": AWKWARD}],
    "extraVolumes": [{"name": "extra", "emptyDir": {}}],
    "extraVolumeMounts": [{"name": "extra", "mountPath": "/extra"}],
}
USUAL = {
    "commonLabels": {"team": "007", "release": "common"},
    "podLabels": {"mesh": "true"},
    "podAnnotations": {"note": AWKWARD, "checksum/settings": "mine"},
    "nodeSelector": {"pool": "shared"},
    "tolerations": [{"key": "shared", "operator": "Exists"}],
    "priorityClassName": "system-cluster-critical",
    "affinity": {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": POOL},
        "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": APART},
    },
    "topologySpreadConstraints": [{"topologyKey": "rack", "maxSkew": 2, "whenUnsatisfiable": "DoNotSchedule"}],
    "service": {
        "type": "LoadBalancer",
        "annotations": {"note": AWKWARD},
        "labels": {"exposed": "yes"},
        "nodePort": 30744,
        "externalTrafficPolicy": "Local",
        "loadBalancerClass": "example.com/inner",
        "loadBalancerSourceRanges": ["192.0.2.0/24"],
    },
    "tls": {"extraDnsNames": ["*.approve.example"]},
    "extraObjects": [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "plain"}, "data": {"note": AWKWARD}},
        "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ .Release.Name }}-templated\n",
    ],
    "broker": EXTRAS,
    "gateway": EXTRAS | {"service": {"type": "NodePort"}},
    "cron": EXTRAS | {"podLabels": {"mesh": ""}},
    "nats": EXTRAS | {"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": APART}}},
    "backup": EXTRAS,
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
            (machine.folder / f"{number}.yaml").write_text(yaml.safe_dump(each))
            files.append(f"--values={number}.yaml")
        ended = machine.run("helm", "template", "gate", CHART, "--namespace=ops", *files, status=status)
        objects = filter(None, yaml.safe_load_all(ended.stdout))
        return ended.stderr if status else {(each["kind"], each["metadata"]["name"]): each for each in objects}

    return render


def pods(objects):
    kinds = ("StatefulSet", "Deployment", "Job", "CronJob")
    return {name: template(each) for (kind, name), each in objects.items() if kind in kinds}


def broker_settings(objects):
    return tomllib.loads(objects["ConfigMap", "gate-countersign-broker"]["data"]["countersign.toml"])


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
    # As an upgrade, since the server refuses a change to a selector or to a StatefulSet's claims.
    kubernetes.install("everything", example_values(), EVERYTHING, USUAL, SIGN_ON)
    service = kubernetes.get("everything", "service/countersign")
    assert service["metadata"]["annotations"]["note"] == AWKWARD and service["metadata"]["labels"]["exposed"] == "yes"
    given = service["spec"] | service["spec"]["ports"][0]
    assert all(given[key] == USUAL["service"][key] for key in USUAL["service"].keys() - {"annotations", "labels"})
    assert kubernetes.get("everything", "service/countersign-gateway")["spec"]["type"] == "NodePort"
    assert kubernetes.get("everything", "certificate/countersign")["spec"]["dnsNames"][-1] == "*.approve.example"
    assert kubernetes.get("everything", "configmap/plain")["data"] == {"note": AWKWARD}
    assert kubernetes.get("everything", "configmap/countersign-templated")

    workloads = kubernetes.get("everything", "statefulsets,deployments,jobs,cronjobs")["items"]
    assert len(workloads) == 6
    for workload in workloads:
        spec = template(workload)["spec"]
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
        "backup": {"admin-token"},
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
    closed = {"gateway": set(), "cron": set(), "policy": set(), "backup": set()}
    assert callers == {
        "broker": {"gateway", "cron", "policy", "backup"},
        "nats": {"broker", "gateway", "nats"},
        **closed,
    }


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
        ({"commonLabels": {"app.kubernetes.io/name": "other"}}, "app.kubernetes.io/name"),
        ({"service": {"nodePort": 30744}}, "nodePort needs the type NodePort or LoadBalancer"),
        ({"extraObjects": [{"kind": "ConfigMap"}]}, "apiVersion"),
        ({"oidc": SIGN_ON["oidc"]}, "broker.publicUrl"),
        (SIGN_ON | {"oidc": {"enabled": True, "clientId": "a"}}, "oidc.issuer"),
        (SIGN_ON | {"oidc": {"enabled": True, "issuer": "https://login.example"}}, "oidc.clientId"),
        ({"oidc": {"clientSecret": "the secret itself"}}, "clientSecret"),
        ({"issuers": [{"issuer": "https://ci.example"}]}, "audience"),
        ({"issuers": [{"issuer": "http://ci.example", "audience": "a"}]}, "issuer"),
        ({"backup": {"keep": 0}}, "keep"),
        ({"backup": {"enabled": True, "keep": None}}, "keep"),
    ],
)
def test_a_mistake_in_the_values_is_named(render, values, complaint):
    assert complaint in render(values, status=1)


def test_the_values_in_the_manual_render(render):
    examples = re.findall(r"```yaml\n(.*?)```", (REPOSITORY / "docs/reference/deploy.md").read_text(), re.DOTALL)
    assert examples
    for example in examples:
        assert render(yaml.safe_load(example)) != render()


def test_large_numbers_reach_the_settings_as_integers(render):
    objects = render({"broker": {"snapshotEvery": 2_000_000}, "nats": {"streamMaxMessages": 30_000_000}})
    [text] = filter(None, (each.get("data", {}).get("countersign.toml") for each in objects.values()))
    settings = tomllib.loads(text)
    assert repr([settings["cluster"]["snapshot_every"], settings["stream"]["max_messages"]]) == "[2000000, 30000000]"


def test_the_usual_values_reach_every_pod_and_a_parts_own_win(render):
    objects = render(example_values(), EVERYTHING, USUAL)
    for (_, name), each in objects.items():
        assert name in ("plain", "gate-templated") or each["metadata"]["labels"]["team"] == "007"
    assert objects["ServiceMonitor", "gate-countersign"]["metadata"]["labels"]["release"] == "prometheus"

    parts = {name.removeprefix("gate-countersign-"): pod for name, pod in pods(objects).items()}
    assert len(parts) == 6
    affinities = {"nats": USUAL["nats"]["affinity"], "policy": {"nodeAffinity": USUAL["affinity"]["nodeAffinity"]}}
    for name, pod in parts.items():
        labels, spec = pod["metadata"]["labels"], pod["spec"]
        assert (labels["team"], labels["mesh"]) == ("007", "" if name == "cron" else "true")
        assert pod["metadata"]["annotations"]["note"] == AWKWARD
        placed = EVERYTHING["broker"] if name in ("broker", "policy") else USUAL
        assert (spec["nodeSelector"], spec["tolerations"]) == (placed["nodeSelector"], placed["tolerations"])
        assert spec["priorityClassName"] == USUAL["priorityClassName"]
        assert spec["affinity"] == affinities.get(name, USUAL["affinity"])
        if name != "policy":
            (container,) = spec["containers"]
            last = [container["env"][-1:], spec["volumes"][-1:], container["volumeMounts"][-1:]]
            assert last == list(EXTRAS.values())
        if name not in ("policy", "backup"):
            (spread,) = spec["topologySpreadConstraints"]
            assert spread.pop("labelSelector")["matchLabels"]["app.kubernetes.io/component"] == name
            assert [spread] == USUAL["topologySpreadConstraints"]
    assert parts["broker"]["metadata"]["annotations"]["checksum/settings"] != "mine"
    assert EVERYTHING["broker"]["env"][0] in parts["broker"]["spec"]["containers"][0]["env"]


def test_a_release_whose_values_lack_the_optional_sections_renders_the_same(render):
    """`helm upgrade --reuse-values` does not add a newer chart's defaults."""
    optional = ["oidc", "issuers", "backup", *USUAL.keys() - {"tls", "broker", "gateway", "cron", "nats"}]
    assert render(dict.fromkeys(optional)) == render()


def test_sign_on_needs_only_an_issuer_a_client_and_an_address(render):
    assert not {"oidc", "issuer"} & broker_settings(render()).keys()
    settings = broker_settings(render({"oidc": SIGN_ON["oidc"], "ingress": EVERYTHING["ingress"]}))
    assert settings["public_url"] == "https://approve.example"
    assert settings["oidc"] == {
        "issuer": "https://login.example",
        "client_id": "countersign",
        "scopes": [],
        "groups_claim": "groups",
        "email_verified_claim": "email_verified",
        "lifetime": "12h",
        "admin_groups": [],
        "auditor_groups": [],
    }


@pytest.mark.parametrize(("kind", "source"), [("ConfigMap", "configMap"), ("Secret", "secret")])
def test_sign_on_settings_keep_their_text_and_name_mounted_files(render, kind, source):
    oidc = {
        "clientId": AWKWARD,
        "clientSecret": {"name": "provider", "key": "secret"},
        "ca": {"kind": kind, "name": "authority"},
        "scopes": ["groups"],
        "groupsClaim": "",
        "emailVerifiedClaim": "xms_edov",
        "lifetime": "1h",
        "adminGroups": [AWKWARD, "007", "\x7f\x85"],
        "auditorGroups": ["audit"],
    }
    first = {"issuer": "https://ci.example", "audience": AWKWARD}
    second = {"issuer": "https://other.example", "audience": "true", "site": "ci"}
    keys = "https://keys.example/?a=1&b=2"
    objects = render(SIGN_ON, {"oidc": oidc, "issuers": [first, second | {"jwksUrl": keys}]})
    settings = broker_settings(objects)
    assert settings["issuer"] == [first, second | {"jwks_url": keys}]
    assert settings["oidc"] == {
        "issuer": "https://login.example",
        "client_id": AWKWARD,
        "client_secret_file": "/run/secrets/countersign/oidc-client-secret",
        "ca_file": "/run/secrets/countersign/oidc-ca.crt",
        "scopes": ["groups"],
        "groups_claim": "",
        "email_verified_claim": "xms_edov",
        "lifetime": "1h",
        "admin_groups": [AWKWARD, "007", "\x7f\x85"],
        "auditor_groups": ["audit"],
    }
    volumes = {each["name"]: each for each in pods(objects)["gate-countersign-broker"]["spec"]["volumes"]}
    assert volumes["secrets"]["projected"]["sources"][-2:] == [
        {"secret": {"name": "provider", "items": [{"key": "secret", "path": "oidc-client-secret"}]}},
        {source: {"name": "authority", "items": [{"key": "ca.crt", "path": "oidc-ca.crt"}]}},
    ]


def test_brokers_may_reach_the_provider_and_the_issuers(render):
    def egress(*values):
        return render(*values)["NetworkPolicy", "gate-countersign-broker"]["spec"]["egress"]

    closed, peers = egress(), [{"ipBlock": {"cidr": "192.0.2.0/24"}}]
    provider = {"oidc": {"issuer": "https://login.example:8443/realms/a:1"}}
    assert egress(provider) == closed
    assert egress(SIGN_ON, provider) == [*closed, {"ports": [{"port": 443}, {"port": 8443}]}]
    issuers = [
        {"issuer": "https://[2001:db8::1]", "audience": "a"},
        {"issuer": "https://ci.example:444", "audience": "a"},
        {"issuer": "https://never-called.example:445", "audience": "a", "jwksUrl": "https://keys.example:446/keys"},
    ]
    opened = {"ports": [{"port": 443}, {"port": 444}, {"port": 446}], "to": peers}
    assert egress({"issuers": issuers, "networkPolicy": {"signOnPeers": peers}}) == [*closed, opened]


def test_backups_go_to_a_claim_that_outlives_the_release_or_to_an_existing_one(render):
    name = "gate-countersign-backup"
    made = render({"backup": {"enabled": True}})
    assert made["PersistentVolumeClaim", name]["metadata"]["annotations"] == {"helm.sh/resource-policy": "keep"}
    existing = render({"backup": {"enabled": True, "existingClaim": "mine"}})
    assert made.keys() - existing.keys() == {("PersistentVolumeClaim", name)}
    for objects, claim in [(made, name), (existing, "mine")]:
        assert pods(objects)[name]["spec"]["volumes"][0]["persistentVolumeClaim"] == {"claimName": claim}
    (peer,) = made["NetworkPolicy", name]["spec"]["egress"][-1]["to"]
    assert peer["podSelector"] == made["StatefulSet", "gate-countersign-broker"]["spec"]["selector"]
