#!/usr/bin/env python3
"""How long the inbox's pages take with 5,000 pending and 1,000,000 past requests, beside a nearly empty broker's.

Filling the broker through its API takes most of the time. `--past` makes it shorter.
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
PAGES = ["/", "/?q=absent", "/history", "/history?q=absent", "/next", "/grants", "/overview"]


async def fill(url: str, token: str, count: int, context: str) -> None:
    """Unattended requests are refused and so are past at once. The others stay pending."""
    address, numbers = urllib.parse.urlsplit(url), iter(range(count))

    async def ask_in_a_loop() -> None:
        reader, writer = await asyncio.open_connection(address.hostname, address.port)
        for number in numbers:
            action = {"tool": "shell", "args": json.dumps({"command": f"kubectl apply -f web-{number}.yaml"})}
            body = json.dumps({"action": action, "context": context})
            head = f"POST /v1/Submit HTTP/1.1\r\nhost: bench\r\nauthorization: Bearer {token}"
            writer.write(f"{head}\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode())
            reply = await reader.readuntil(b"\r\n\r\n")
            if not reply.startswith(b"HTTP/1.1 200"):
                raise RuntimeError(reply)
            await reader.readexactly(int(reply.partition(b"content-length: ")[2].partition(b"\r")[0]))
        writer.close()

    await asyncio.gather(*(ask_in_a_loop() for _ in range(CONNECTIONS)))


def measure(browser: urllib.request.OpenerDirector, url: str) -> tuple[float, int]:
    """The median time in milliseconds, and the page's size."""
    times, size = [], 0
    for _ in range(3):
        start = time.perf_counter()
        size = len(browser.open(url).read())
        times.append((time.perf_counter() - start) * 1000)
    return statistics.median(times), size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--past", type=int, default=1_000_000)
    parser.add_argument("--pending", type=int, default=5000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        Path(home, "countersign.toml").write_text(f"[limits]\npending_per_agent = {options.pending + 100}\n")
        Path(home, "policy.toml").write_text('timeout = "1d"\n')
        command = [BINARY, "serve", "--json", "--listen", "127.0.0.1:0"]
        environment = {"COUNTERSIGN_HOME": home, "COUNTERSIGN_LOG": "error"}
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as broker:
            try:
                assert broker.stdout
                started = json.loads(broker.stdout.readline())
                url, token = started["url"], Path(home, "agent.token").read_text().strip()
                browser = urllib.request.build_opener(
                    urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor
                )
                admin = Path(home, "admin.token").read_text().strip()
                browser.open(f"{url}/signin", urllib.parse.urlencode({"token": admin}).encode())

                asyncio.run(fill(url, token, 100, "CONTEXT_CHAT"))
                small = [measure(browser, url + page)[0] for page in PAGES]
                asyncio.run(fill(url, token, options.past, "CONTEXT_HEADLESS"))
                asyncio.run(fill(url, token, options.pending - 100, "CONTEXT_CHAT"))
                print(f"| Page | 100 pending, ms | {options.pending:,} and {options.past:,} past, ms | Ratio | KB |")
                print("| --- | --- | --- | --- | --- |")
                for page, before in zip(PAGES, small, strict=True):
                    after, size = measure(browser, url + page)
                    print(f"| `{page}` | {before:.1f} | {after:.1f} | {after / before:.1f} | {size / 1000:.0f} |")
            finally:
                broker.terminate()


if __name__ == "__main__":
    main()
