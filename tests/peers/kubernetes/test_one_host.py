"""The commands and settings of the Compose file and the systemd units, run as plain processes on loopback."""

import base64
import configparser
import re
import shlex

import yaml
from conftest import DEPLOY, REPOSITORY, ends, eventually, says


def localizer(machine):
    def local(text):
        text = re.sub(r"/(etc|var/lib)/", lambda path: f"{machine.folder}{path[0]}", text)
        text = re.sub(r"0\.0\.0\.0|(?<=//)nats(?=:)", "127.0.0.1", text).replace("/usr/local/bin/", "")
        return re.sub(r"\b(7744|4222)\b", lambda port: str(machine.port(port[0])), text)

    return local


def install(machine, files):
    folder = machine.folder / "etc/countersign"
    folder.mkdir(parents=True)
    for file in files:
        (folder / file.name).write_text(localizer(machine)(file.read_text()))
    return folder


def test_the_compose_file_starts_a_broker_that_publishes_on_nats(machine):
    local, services = localizer(machine), yaml.safe_load((DEPLOY / "compose/compose.yaml").read_text())["services"]
    install(machine, (DEPLOY / "compose/config").iterdir())
    image = (DEPLOY / "Dockerfile").read_text().split("FROM scratch")[1]
    env = {"COUNTERSIGN_HOME": re.search(r"COUNTERSIGN_HOME=(\S+)", image)[1], **services["broker"]["environment"]}
    assert f"home:{env['COUNTERSIGN_HOME']}" in services["broker"]["volumes"]
    env = {name: local(value) for name, value in env.items()}

    machine.start("nats", [local(word) for word in services["nats"]["command"]])
    broker = machine.start("broker", ["countersign", *services["broker"]["command"]], env)
    says(broker, "publishing events on NATS")
    says(broker, "is listening on")
    machine.run("countersign", "run", "--", "ls", env=env)


def start_unit(machine, name):
    local, unit = localizer(machine), configparser.ConfigParser(interpolation=None)
    unit.read_string((DEPLOY / "systemd" / name).read_text())
    service = unit["Service"]
    assert re.search(rf"^u {service['User']} ", (DEPLOY / "systemd/sysusers.conf").read_text(), re.MULTILINE)
    variables = local(service["Environment"])
    if credential := service.get("LoadCredential"):
        identifier, file = credential.split(":")
        variables = variables.replace(f"%d/{identifier}", local(file))
    env = dict(variable.split("=") for variable in shlex.split(variables))
    return machine.start(name, shlex.split(local(service["ExecStart"])), env)


def test_the_systemd_units_start_a_broker_a_gateway_and_a_runner(machine):
    settings = install(machine, (DEPLOY / "systemd").glob("*.toml"))
    broker = start_unit(machine, "countersign.service")
    says(broker, "is listening on")
    home = machine.folder / "var/lib/countersign"
    admin = {"COUNTERSIGN_HOME": str(home), "COUNTERSIGN_TOKEN_FILE": str(home / "admin.token")}
    for role in ("gateway", "cron"):
        token = machine.run("countersign", "token", "create", role, "--role", role, env=admin).stdout
        (settings / f"{role}.token").write_text(token)
    (settings / "hook").write_bytes(base64.b64encode(b"s" * 32))
    webhook = f'[webhooks.ops]\nurl = "http://127.0.0.1:{machine.port("hook")}"\nsecret_file = "hook"\n'
    (settings / "gateway.toml").write_text(webhook)
    (settings / "jobs.toml").write_text('[jobs.hello]\nschedule = "@daily"\ncommand = "echo hello"\n')

    gateway, runner = (start_unit(machine, f"countersign-{name}.service") for name in ("gateway", "cron"))
    says(gateway, "the gateway is running")
    eventually("the job", lambda: "hello" in machine.run("countersign", "cron", "list", env=admin).stdout)
    for process in (runner, gateway, broker):
        process.terminate()
        ends(process)


def test_the_settings_and_policy_in_the_manual_start_a_broker(machine):
    deploy, issuers = ((REPOSITORY / f"docs/reference/{page}.md").read_text() for page in ("deploy", "issuers"))
    text = deploy + issuers.partition("## Kubernetes ServiceAccounts")[2]
    examples = re.findall(r"```toml\n# (\S+)\n(.*?)```", text, re.DOTALL)
    assert {name for name, _ in examples} == {"countersign.toml", "policy.toml"}
    for name, text in examples:
        with open(machine.folder / name, "a") as file:
            file.write(re.sub(r'(?<=jwks_url = "https://)[^/]+', f"127.0.0.1:{machine.port('issuer')}", text))
    for name in ("ca.crt", "token"):
        (machine.folder / name).touch()
    serve = ["countersign", "serve", "--listen", f"127.0.0.1:{machine.port('broker')}"]
    says(machine.start("broker", serve, {"COUNTERSIGN_HOME": str(machine.folder)}), "is listening on")
