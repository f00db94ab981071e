#!/usr/bin/env python3
"""How long the inbox's pages take with 1,000,000 past actions, beside a broker that has 10,000.

Both trails begin with the same work of one small team, which the rest of the fleet then buries. Filling the brokers
through their API takes most of the time. `--past` makes it shorter.
"""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import tempfile
import time
import urllib.parse
import urllib.request
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BINARY = os.environ.get("COUNTERSIGN_BIN", str(ROOT / "target/release/countersign"))
CONNECTIONS = 400
AGENTS = 50
SESSION_ACTIONS = 100
PENDING = 100
POLICY = """
timeout = "1d"
[agents."pay-*"]
approvers = ["pat"]
"""


async def fill(url: str, tokens: list[str], count: int, program: str = "ls") -> None:
    """One action in twenty needs a person. In an unattended run it is refused, and so is past at once."""
    address, numbers = urllib.parse.urlsplit(url), iter(range(count))
    context = "CONTEXT_HEADLESS" if program == "ls" else "CONTEXT_CHAT"

    async def ask_in_a_loop() -> None:
        reader, writer = await asyncio.open_connection(address.hostname, address.port)
        for number in numbers:
            command = f"{program if number % 20 else 'kubectl apply -f'} web-{number}.yaml"
            action = {"tool": "shell", "args": json.dumps({"command": command}), "cwd": "/work/shop"}
            session = f"run-{number // (SESSION_ACTIONS * len(tokens))}"
            body = json.dumps({"action": action, "context": context, "session": session})
            head = f"POST /v1/Submit HTTP/1.1\r\nhost: bench\r\nauthorization: Bearer {tokens[number % len(tokens)]}"
            writer.write(f"{head}\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode())
            reply = await reader.readuntil(b"\r\n\r\n")
            if not reply.startswith(b"HTTP/1.1 200"):
                raise RuntimeError(reply)
            await reader.readexactly(int(reply.partition(b"content-length: ")[2].partition(b"\r")[0]))
        writer.close()

    await asyncio.gather(*(ask_in_a_loop() for _ in range(CONNECTIONS)))


def new_token(url: str, admin: str, name: str, role: str) -> str:
    body = json.dumps({"name": name, "role": f"ROLE_{role}"}).encode()
    call = urllib.request.Request(f"{url}/v1/CreateToken", body, {"authorization": f"Bearer {admin}"})
    return str(json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(call))["secret"])


def page_times(url: str, token: str, pages: dict[str, str]) -> dict[str, float]:
    """The median time of each page, in milliseconds."""
    browser = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor)
    base = browser.open(f"{url}/signin", urllib.parse.urlencode({"token": token}).encode()).url

    def once(page: str) -> float:
        start = time.perf_counter()
        text = browser.open(base + page).read()
        if page.startswith(("history?agent", "conversation")) and text.count(b'class="row"') < 50:
            raise RuntimeError(f"{page} is not a full page")
        return (time.perf_counter() - start) * 1000

    return {name: statistics.median(once(page) for _ in range(15)) for name, page in pages.items()}


def measure(past: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as home:
        Path(home, "policy.toml").write_text(POLICY)
        command = [BINARY, "serve", "--json", "--listen", "127.0.0.1:0"]
        environment = {"COUNTERSIGN_HOME": home, "COUNTERSIGN_LOG": "error"}
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as broker:
            try:
                assert broker.stdout
                url, admin = json.loads(broker.stdout.readline())["url"], Path(home, "admin.token").read_text().strip()
                team = [new_token(url, admin, f"pay-{number}", "AGENT") for number in range(3)]
                fleet = [new_token(url, admin, f"bot-{number}", "AGENT") for number in range(AGENTS - 3)]
                asyncio.run(fill(url, team, 1000))
                asyncio.run(fill(url, fleet, past - 1000))
                asyncio.run(fill(url, fleet, PENDING, "touch"))
                today = time.strftime("%Y-%m-%d", time.gmtime())
                pages = {
                    "History of one agent": "history?agent=pay-1",
                    "One conversation": "conversation?agent=pay-1&session=run-1",
                    "History of one day": f"history?since={today}&until={today}",
                    "Pending": "",
                    "Overview": "overview",
                }
                of_person = {"History, for one team's person": "history"}
                return page_times(url, admin, pages) | page_times(
                    url, new_token(url, admin, "pat", "PERSON"), of_person
                )
            finally:
                broker.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--past", type=int, default=1_000_000)
    past = parser.parse_args().past
    small, large = measure(10_000), measure(past)
    print(f"| Page | 10,000 actions, ms | {past:,} actions, ms | Ratio |\n| --- | --- | --- | --- |")
    for page, before in small.items():
        print(f"| {page} | {before:.1f} | {large[page]:.1f} | {large[page] / before:.1f} |")


if __name__ == "__main__":
    main()
