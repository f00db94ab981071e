"""Three NATS servers, three brokers, a gateway, a runner and an agent, each started as its installed pod says."""

import base64
import json
import os
import re
import shutil
import socket
import ssl
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml
from conftest import CHART, DEPLOY, ends, eventually, example_values, says, template

NAMESPACE = "countersign"
SERVICE = "countersign.countersign.svc"
PREFIX = "countersign.countersign"
EARLIER = {f"{PREFIX}.2020010{day}T000000Z.backup": 0 for day in range(1, 5)}


class Webhooks(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.bodies.append(self.rfile.read(int(self.headers["content-length"])).decode())
        self.send_response(410 if self.path == "/gone" else 204)
        self.end_headers()

    def log_message(self, *_):
        pass


class Release:
    def __init__(self, kubernetes, webhooks):
        self.kubernetes, self.webhooks, self.made = kubernetes, webhooks, kubernetes.folder / NAMESPACE
        url = f"http://127.0.0.1:{webhooks.server_port}"
        settings = f'[webhooks.ops]\nurl = "{url}/ops"\n[webhooks.gone]\nurl = "{url}/gone"\n'
        self.values = {
            "policy": 'notify = ["webhook:ops", "webhook:gone"]\n' + example_values()["policy"],
            "gateway": {"enabled": True, "settings": settings, "secretName": "chat"},
            "backup": {"enabled": True, "keep": 3},
        }
        if " v2.9." in kubernetes.run("nats-server", "--version").stdout:
            self.values["nats"] = {"syncInterval": ""}

    def boot(self):
        kubernetes = self.kubernetes
        kubernetes.create_namespace(NAMESPACE)
        self.tls = ssl.create_default_context(cafile=self.made / "ca.crt")
        secret = base64.b64encode(b"s" * 32).decode()
        variables = [f"--from-literal=COUNTERSIGN_WEBHOOKS_{name}_SECRET={secret}" for name in ("OPS", "GONE")]
        kubernetes.kubectl(NAMESPACE, "create", "secret", "generic", "chat", *variables)
        kubernetes.install(NAMESPACE, example_values(), self.values)

        names = [f"countersign-nats-{number}" for number in range(3)]
        self.nats = [
            self.start("statefulset/countersign-nats", name, f"{name}.countersign-nats.countersign.svc")
            for name in names
        ]
        self.brokers = [self.start_broker(number) for number in range(3)]
        self.gateway = self.start("deployment/countersign-gateway", "gateway")
        for pod in [*self.nats, *self.brokers, self.gateway]:
            self.passes_its_probes(pod)
        self.run_hook()
        self.start("deployment/countersign-cron", "cron")

    def start(self, *args, **options):
        return self.kubernetes.start_workload(NAMESPACE, *args, **options)

    def start_broker(self, number):
        """The Service leads to the first."""
        return self.start("statefulset/countersign-broker", f"broker-{number}", None if number else SERVICE)

    def run_hook(self):
        ends(self.start("job/countersign-policy", "policy", init=True))
        ends(self.start("job/countersign-policy", "policy"))

    def start_backup(self, pod, earlier=(), stand_in=None, token=None):
        """`earlier` are files on the volume, and `stand_in` is a script to run in place of countersign."""
        kubernetes = self.kubernetes
        volume = kubernetes.folder / "pods" / NAMESPACE / pod / "backups"
        volume.mkdir(parents=True)
        for name, changed in dict(earlier).items():
            (volume / name).write_text("earlier")
            os.utime(volume / name, (changed, changed))
        path = kubernetes.runner_path()
        if stand_in:
            (volume.parent / "countersign").write_text(f"#!/bin/sh\n{stand_in}\n")
            (volume.parent / "countersign").chmod(0o755)
            path = f"{volume.parent}:{path}"
        spec = template(kubernetes.get(NAMESPACE, "cronjob/countersign-backup"))["spec"]
        if token:
            spec["volumes"][-1]["projected"]["sources"][0]["secret"]["items"][0]["key"] = token
        job = kubernetes.start_pod(NAMESPACE, pod, spec, env={"PATH": path})
        job.volume, job.files = volume, lambda: {file.name for file in volume.iterdir()}
        return job

    def get(self, pod, path, port="api", scheme="HTTPS"):
        assert pod.poll() is None, pod.log.read_text()
        (number,) = [each["containerPort"] for each in pod.container["ports"] if each["name"] == port]
        url = f"{scheme}://localhost:{self.kubernetes.port(f'{pod.service}:{number}')}{path}"
        try:
            with urllib.request.urlopen(url, timeout=5, context=self.tls) as reply:
                return reply.read().decode() or "ok"
        except OSError:
            return None

    def passes_its_probes(self, pod):
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            eventually(
                f"the {probe} of {pod.log}", lambda probe=probe: self.get(pod, **pod.container[probe]["httpGet"])
            )

    def cli(self, *args, token=None, broker=0, status=0):
        env = {
            "COUNTERSIGN_URL": f"https://localhost:{self.kubernetes.port(f'{self.brokers[broker].service}:7744')}",
            "COUNTERSIGN_TOKEN": token or (self.made / "admin-token").read_text(),
            "COUNTERSIGN_CA_FILE": str(self.made / "ca.crt"),
        }
        return self.kubernetes.run("countersign", *args, env=env, status=status)

    def json(self, *args, **options):
        return json.loads(self.cli(*args, "--json", **options).stdout)


@pytest.fixture(scope="module")
def release(kubernetes):
    with ThreadingHTTPServer(("127.0.0.1", 0), Webhooks) as webhooks:
        webhooks.bodies = []
        threading.Thread(target=webhooks.serve_forever, daemon=True).start()
        release = Release(kubernetes, webhooks)
        release.boot()
        yield release
        webhooks.shutdown()


@pytest.fixture(scope="module")
def approved(release):
    """The example pod, after it has asked through one broker and been approved through another."""
    kubernetes = release.kubernetes
    kubernetes.kubectl("shop", "create", "--filename", DEPLOY / "examples/agent.yaml")
    kubernetes.kubectl("shop", "create", "configmap", "countersign-ca", f"--from-file={release.made}/ca.crt")
    agent = kubernetes.start_pod("shop", "deployer", kubernetes.get("shop", "pod/deployer")["spec"])
    pending = eventually("a request", lambda: agent.poll() is not None or release.json("list", broker=1))
    assert agent.poll() is None, agent.log.read_text()
    (agent.request,) = pending
    eventually("its card", lambda: any(agent.request["id"] in body for body in release.webhooks.bodies))
    assert not (agent.root / "workspace/released").exists()
    release.cli("approve", agent.request["id"], broker=2)
    ends(agent)
    return agent


@pytest.fixture(scope="module")
def scheduled(release):
    eventually("the runner's jobs", lambda: release.json("cron", "list"))
    release.cli("cron", "trigger", "hello")
    return eventually("a run", lambda: "succeeded" in release.cli("cron", "history", "hello").stdout)


def test_the_example_agent_acts_on_its_service_account_token(approved):
    assert (approved.request["agent"], approved.request["site"]) == ("deploy-web", "prod")
    assert (approved.root / "workspace/released").exists()


def test_a_token_for_another_audience_or_account_is_turned_away(release, approved):
    for_the_api_server = release.kubernetes.token("shop", "deployer")
    unlisted = release.kubernetes.token(NAMESPACE, "countersign", "--audience=countersign")
    for token, why in [(for_the_api_server, "another audience"), (unlisted, "no agent in the policy")]:
        asked = release.cli("run", "--", "ls", token=token, status=None)
        assert asked.returncode != 0 and why in asked.stderr


def test_a_worker_reads_events_and_not_the_log(release, approved):
    port = release.kubernetes.port(f"{release.nats[0].service}:4222")
    plain = socket.create_connection(("127.0.0.1", port), timeout=60)
    plain.recv(1 << 16)
    with release.tls.wrap_socket(plain, server_hostname="localhost") as connection, connection.makefile("rw") as bus:

        def send(line):
            bus.write(f"{line}\r\nPING\r\n")
            bus.flush()
            return "".join(iter(bus.readline, "PONG\n"))

        login = {"user": "worker", "pass": (release.made / "nats-worker").read_text().strip(), "verbose": False}
        assert "-ERR" not in send(f"CONNECT {json.dumps(login)}")
        for subject in ("countersign.default.log", "countersign.default.*", "$O.>", "_INBOX.>"):
            assert "Permissions Violation" in send(f"SUB {subject} 1")
        for subject in ("countersign.default.log", "countersign.default.events.frozen._", "$JS.API.STREAM.NAMES"):
            assert "Permissions Violation" in send(f"PUB {subject} 0\r\n")
        assert "-ERR" not in send("SUB countersign.default.events.> 1")
        token = release.kubernetes.token("shop", "deployer", "--audience=countersign")
        eventually(
            "an event", lambda: release.cli("run", "--", "ls", token=token) and ".allowed.deploy-web" in send("PONG")
        )
    assert not any('Violation - User "broker"' in server.log.read_text() for server in release.nats)
    assert "iolation" not in release.gateway.log.read_text()


def test_the_alerts_and_the_dashboard_use_metrics_that_a_broker_has(release, approved, scheduled):
    monitoring = "".join(file.read_text() for file in (CHART / "monitoring").iterdir())
    used = set(re.findall(r"countersign_[a-z_]+", monitoring))
    assert len(used) >= 10

    def missing():
        return used - set(re.findall(r"^\w+", release.get(release.brokers[1], "/metrics"), re.MULTILINE))

    try:
        eventually("every metric", lambda: not missing())
    finally:
        assert missing() == set()


def test_the_backup_job_makes_a_backup_that_restores(release, approved, machine):
    job = release.start_backup("backup")
    ends(job)
    (backup,) = job.volume.iterdir()

    home = machine.folder / "home"
    home.mkdir(mode=0o700)
    shutil.copy(release.made / "key", home)
    (home / "countersign.toml").write_text(f'listen = "127.0.0.1:{machine.port("broker")}"\n')
    env = {"COUNTERSIGN_HOME": str(home)}
    machine.run("countersign", "restore", backup, env=env)
    broker = machine.start("restored", ["countersign", "serve"], env)
    env |= {
        "COUNTERSIGN_URL": f"http://127.0.0.1:{machine.port('broker')}",
        "COUNTERSIGN_TOKEN_FILE": str(home / "admin.token"),
    }

    def shown():
        assert broker.poll() is None, broker.log.read_text()
        return machine.run("countersign", "show", approved.request["id"], env=env, status=None).stdout

    assert "deploy-web" in eventually("the restored request", shown)


def test_the_backup_job_keeps_the_newest_and_deletes_only_its_own(release):
    others = {"notes": 0, f"{PREFIX}.by-hand.backup": 0, "other.countersign.20190101T000000Z.backup": 0}
    others[f".{PREFIX}.draft.in-use"] = time.time()
    job = release.start_backup("backup-prunes", EARLIER | others | {f".{PREFIX}.draft.killed": 0})
    ends(job)
    (new,) = job.files() - EARLIER.keys() - others.keys()
    assert job.files() == {new, *sorted(EARLIER)[-2:], *others}
    assert (job.volume / new).read_bytes().startswith(b"countersign backup ")


def test_a_new_backup_stays_among_ones_dated_later(release):
    later = {name.replace("2020", "2999"): 0 for name in EARLIER}
    job = release.start_backup("backup-clock", later)
    ends(job)
    assert len(job.files()) == 3 and len(job.files() - later.keys()) == 1


def test_a_refused_backup_fails_the_job_and_deletes_nothing(release):
    job = release.start_backup("backup-refused", EARLIER, token="gateway-token")
    ends(job, 77)
    assert job.files() == EARLIER.keys()
    assert "The backup failed" in job.log.read_text()


def test_the_copy_of_a_damaged_store_is_not_named_as_a_backup(release):
    job = release.start_backup("backup-damaged", EARLIER, stand_in='echo damaged >"$3"; exit 1')
    ends(job, 1)
    assert job.files() == {*EARLIER, f"{PREFIX}.damaged"}


def test_a_backup_that_is_stopped_halfway_leaves_nothing(release):
    job = release.start_backup("backup-stopped", EARLIER, stand_in='echo half >"$3.tmp"; echo halfway; exec sleep 180')
    says(job, "halfway")
    job.terminate()
    ends(job, 143)
    assert job.files() == EARLIER.keys()


def test_an_upgrade_applies_policy_and_revokes_a_token(release, approved, scheduled):
    kubernetes = release.kubernetes
    tokens = yaml.safe_load((release.made / "values.yaml").read_text())["tokens"]
    tokens = [token | {"revoked": token["role"] == "cron"} for token in tokens]
    policy = release.values["policy"] + '[[rule]]\nname = "no listing"\nrun = ["ls"]\nverdict = "deny"\n'
    changes = {"policy": policy, "tokens": tokens, "cron": {"enabled": False}, "broker": {"mayFound": False}}
    kubernetes.install(NAMESPACE, example_values(), release.values, changes)

    release.brokers[2].terminate()
    ends(release.brokers[2])
    release.brokers[2] = release.start_broker(2)
    release.passes_its_probes(release.brokers[2])
    release.run_hook()

    agent, cron = kubernetes.token("shop", "deployer", "--audience=countersign"), release.made / "cron-token"
    assert "Policy does not permit" in release.cli("run", "--", "ls", token=agent, status=77).stderr
    assert "revoked" in release.cli("cron", "list", token=cron.read_text(), status=None).stderr


def test_a_bad_policy_fails_the_hook_with_the_status_that_ends_its_retries(release):
    release.kubernetes.install(NAMESPACE, example_values(), release.values, {"policy": 'mode = "of"'})
    (rule,) = release.kubernetes.get(NAMESPACE, "job/countersign-policy")["spec"]["podFailurePolicy"]["rules"]
    ends(release.start("job/countersign-policy", "policy", init=True), *rule["onExitCodes"]["values"])


def test_nats_hands_over_when_its_pod_is_stopped(release):
    server = release.nats[2]
    command = [server.local(word) for word in server.container["lifecycle"]["preStop"]["exec"]["command"]]
    ends(release.kubernetes.start("pre-stop", [word.replace("sleep 30", "true") for word in command]))
    says(server, "lame duck mode")
    eventually("the brokers", lambda: release.cli("list", status=None).returncode == 0)
