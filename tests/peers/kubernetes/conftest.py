"""A real API server, and a stand-in for the kubelet that runs a pod's command as a process on loopback."""

import base64
import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest
import yaml

REPOSITORY = Path(__file__).resolve().parents[3]
DEPLOY = REPOSITORY / "deploy"
CHART = DEPLOY / "helm/countersign"
BINARY_FOLDER = os.environ.get("BINARY_FOLDER") or REPOSITORY / "target/debug"
PATH = f"{BINARY_FOLDER}:{os.environ['PATH']}"
ISSUER = "https://kubernetes.default.svc.cluster.local"
PATIENCE = 180


def eventually(what, check):
    deadline = time.monotonic() + PATIENCE
    while not (value := check()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.2)
    return value


class Machine:
    """Runs programs in one folder, with no setting of the user's, and ends those that it started."""

    def __init__(self, folder):
        self.folder, self.processes, self.ports = folder, [], {}
        self.env = {"PATH": PATH, "HOME": str(folder), "KUBECONFIG": str(folder / "kubeconfig")}

    def port(self, name):
        if name not in self.ports:
            # Bound and never listened on, it is kept from other tests and still free for a server.
            self.ports[name] = holder = socket.socket()
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind(("127.0.0.1", 0))
        return self.ports[name].getsockname()[1]

    def run(self, *command, env=None, stdin="", status=0):
        options = {"capture_output": True, "text": True, "timeout": PATIENCE, "cwd": self.folder}
        ended = subprocess.run(command, env=self.env | (env or {}), input=stdin, **options)
        assert status in (None, ended.returncode), f"{command}: {ended.stdout}{ended.stderr}"
        return ended

    def start(self, name, command, env=None, cwd=None):
        log = self.folder / f"{name}.log"
        with log.open("w") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            process = subprocess.Popen(command, env=self.env | (env or {}), cwd=cwd or self.folder, **streams)
        process.log = log
        self.processes.append(process)
        return process

    def runner_path(self):
        """A PATH with what the runner image has: BusyBox and countersign."""
        folder = self.folder / "busybox"
        if not folder.exists():
            folder.mkdir()
            for applet in self.run("busybox", "--list").stdout.split():
                (folder / applet).symlink_to(shutil.which("busybox"))
        return f"{folder}:{BINARY_FOLDER}"

    def close(self):
        for process in reversed(self.processes):
            process.kill()
            process.wait()
        for holder in self.ports.values():
            holder.close()


def says(process, text):
    def has_said():
        status, log = process.poll(), process.log.read_text()
        assert text in log or status is None, log
        return text in log

    eventually(f"{text!r} in {process.log}", has_said)


def ends(process, status=0):
    assert process.wait(PATIENCE) == status, process.log.read_text()


@pytest.fixture
def machine(tmp_path):
    machine = Machine(tmp_path)
    yield machine
    machine.close()


class Kubernetes(Machine):
    def boot(self):
        token, port = secrets.token_hex(), self.port("api")
        etcd, peer = (f"http://127.0.0.1:{self.port(name)}" for name in ("etcd", "etcd-peer"))
        self.run("openssl", "genrsa", "-out", "signing.key", "2048")
        (self.folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
        self.start(
            "etcd",
            f"""etcd --data-dir etcd --listen-client-urls {etcd} --advertise-client-urls {etcd}
            --listen-peer-urls {peer} --initial-advertise-peer-urls {peer} --initial-cluster default={peer}""".split(),
        )
        server = self.start(
            "kube-apiserver",
            f"""kube-apiserver --etcd-servers={etcd} --bind-address=127.0.0.1 --secure-port={port}
            --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --cert-dir=certs
            --service-account-issuer={ISSUER} --service-account-key-file=signing.key
            --service-account-signing-key-file=signing.key --token-auth-file=tokens.csv
            --authorization-mode=RBAC --service-cluster-ip-range=10.0.0.0/24""".split(),
        )
        self.ca_file = self.folder / "certs/apiserver.crt"
        cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(self.ca_file)}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (self.folder / "kubeconfig").write_text(json.dumps(config))
        (self.folder / "kubeconfig").chmod(0o600)
        says(server, "Serving securely")
        eventually("the API server", lambda: self.run("kubectl", "get", "--raw", "/readyz", status=None).stdout == "ok")

    def kubectl(self, namespace, *args, stdin=""):
        ended = self.run("kubectl", "--namespace", namespace, *args, stdin=stdin)
        assert "Warning" not in ended.stderr
        return ended.stdout

    def get(self, namespace, *what):
        return json.loads(self.kubectl(namespace, "get", *what, "--output", "json"))

    def create_namespace(self, name):
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}
        self.kubectl(name, "create", "--filename", "-", stdin=json.dumps(namespace))
        self.kubectl(name, "create", "configmap", "kube-root-ca.crt", f"--from-file=ca.crt={self.ca_file}")
        self.run(DEPLOY / "helm/new-secrets", "countersign", name, name)
        self.kubectl(name, "create", "--filename", f"{name}/secrets.yaml")

    def install(self, namespace, *values):
        """Installs or upgrades. Helm would wait for ever for its hook, so that is created here."""
        files = [f"--values={namespace}/values.yaml"]
        for number, each in enumerate(values):
            (self.folder / f"values-{number}.yaml").write_text(yaml.safe_dump(each))
            files.append(f"--values=values-{number}.yaml")
        helm = ["helm", "--namespace", namespace]
        installed = self.run(*helm, "upgrade", "--install", "--no-hooks", "countersign", CHART, *files)
        assert installed.stderr == ""
        self.kubectl(namespace, "delete", "jobs", "--all")
        self.kubectl(
            namespace, "create", "--filename", "-", stdin=self.run(*helm, "get", "hooks", "countersign").stdout
        )

    def token(self, namespace, account, *options):
        return self.kubectl(namespace, "create", "token", account, *options).strip()

    def start_workload(self, namespace, workload, pod, service=None, init=False):
        return self.start_pod(namespace, pod, template(self.get(namespace, workload))["spec"], service, init)

    def start_pod(self, namespace, pod, spec, service=None, init=False, env=None):
        """`service` is the name that others reach it by."""
        (container,) = spec["initContainers" if init else "containers"]
        root, mounts = self.folder / "pods" / namespace / pod, container["volumeMounts"]
        mounted = "|".join(re.escape(mount["mountPath"]) for mount in mounts)

        def local(text):
            text = re.sub(rf"(?<![\w/])({mounted})\b", lambda path: f"{root}{path[0]}", text)
            text = text.replace("kubernetes.default.svc/", f"127.0.0.1:{self.port('api')}/")
            text = re.sub(r"[\w.-]+\.svc:\d+", lambda address: f"localhost:{self.port(address[0])}", text)
            text = re.sub(r"0\.0\.0\.0(:\d+)", lambda port: f"127.0.0.1:{self.port((service or pod) + port[1])}", text)
            assert set(re.findall(r"://(?:\S+?@)?([\w.-]+)", text.replace(ISSUER, ""))) <= {"localhost", "127.0.0.1"}
            return text

        volumes = {volume["name"]: volume for volume in spec["volumes"]}
        for mount in mounts:
            folder, volume = Path(f"{root}{mount['mountPath']}"), volumes.get(mount["name"], {})
            folder.mkdir(parents=True, exist_ok=True)
            for source in volume.get("projected", {}).get("sources", [volume]):
                for name, text in self.files(namespace, spec, source).items():
                    (folder / name).write_text(local(text))

        env = dict(env or {})
        for source in container.get("envFrom", []):
            env |= self.files(namespace, spec, {"secret": source["secretRef"]})
        for variable in container.get("env", []):
            assert "value" in variable or variable["valueFrom"]["fieldRef"]["fieldPath"] == "metadata.name"
            env[variable["name"]] = local(variable.get("value", pod))
        cwd = f"{root}{container.get('workingDir', '')}"
        process = self.start(f"{namespace}-{pod}", [local(word) for word in container["command"]], env, cwd)
        process.container, process.root, process.service, process.local = container, root, service or pod, local
        return process

    def files(self, namespace, spec, source):
        if projection := source.get("serviceAccountToken"):
            audience = [f"--audience={projection['audience']}"] if "audience" in projection else []
            return {projection["path"]: self.token(namespace, spec["serviceAccountName"], *audience)}
        if reference := source.get("secret"):
            data = self.get(namespace, "secret", reference["name"])["data"]
            data = {key: base64.b64decode(value).decode() for key, value in data.items()}
        elif reference := source.get("configMap"):
            data = self.get(namespace, "configmap", reference["name"])["data"]
        else:
            return {}
        return {item["path"]: data[item["key"]] for item in reference["items"]} if "items" in reference else data


@pytest.fixture(scope="session")
def kubernetes(tmp_path_factory):
    kubernetes = Kubernetes(tmp_path_factory.mktemp("kubernetes"))
    try:
        kubernetes.boot()
        yield kubernetes
    finally:
        kubernetes.close()


def template(workload):
    return workload["spec"].get("jobTemplate", workload)["spec"]["template"]


def example_values():
    return yaml.safe_load((DEPLOY / "examples/values.yaml").read_text())
