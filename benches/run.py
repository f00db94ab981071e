#!/usr/bin/env python3
"""Measures the broker beside its baselines, in alternating runs, and prints a table of the medians.

Needs Linux, PostgreSQL's server and nats-server. It builds the release binary, and that of 0.1.0.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
FIRST_RELEASE = "5209d9b"
Row = tuple[str, str, str, str]


@dataclass
class Bench:
    seconds: str
    rounds: int
    earlier: Path | None

    def ours(self, measure: str) -> list[str]:
        return [str(TARGET / "release/examples/measure"), measure, self.seconds]

    def first_release(self, measure: str) -> list[str]:
        self.earlier = self.earlier or build_first_release()
        return ["env", f"COUNTERSIGN_BIN={self.earlier}", *self.ours(measure)]

    def postgres(self) -> list[str]:
        return [sys.executable, str(ROOT / "benches/postgres.py"), tempfile.gettempdir(), "--seconds", self.seconds]

    def alternate(self, **commands: list[str]) -> list[Any]:
        return [{name: figures(command) for name, command in commands.items()} for _ in range(self.rounds)]


def figures(command: list[str]) -> Any:
    output = subprocess.check_output(command, text=True)
    print(output.strip(), file=sys.stderr)
    return json.loads(output)


def median(rounds: list[Any], path: str) -> float:
    return float(statistics.median(reduce(getitem, path.split("."), each) for each in rounds))


def compare(title: str, rounds: list[Any], ours: str, name: str, theirs: str) -> Row:
    own, other = median(rounds, ours), median(rounds, theirs)
    return title, f"{own:,.0f}", f"{name}: {other:,.0f}", f"{own / other:.2f}"


def build_first_release() -> Path:
    folder = TARGET / "peers/first-release"
    folder.mkdir(parents=True, exist_ok=True)
    source = subprocess.check_output(["git", "archive", FIRST_RELEASE], cwd=ROOT)
    subprocess.run(["tar", "--extract", "--directory", folder], input=source, check=True)
    subprocess.run(["cargo", "build", "--release", "--locked", "--target-dir", "target"], cwd=folder, check=True)
    return folder / "target/release/countersign"


def cycle(bench: Bench) -> Iterator[Row]:
    rounds = bench.alternate(
        postgres=bench.postgres(),
        alone=bench.ours("cycle"),
        unobserved=bench.ours("cycle-unobserved"),
        before=bench.first_release("cycle"),
        nats=bench.ours("cycle-with-nats"),
    )
    for level, callers in [("c64", "64 callers"), ("c1", "one caller")]:
        title, postgres = f"Cycles a second, {callers}", f"postgres.{level}.cycles_per_s"
        yield compare(title, rounds, f"alone.{level}.per_s", "0.1.0", f"before.{level}.per_s")
        yield compare(f"{title}, unobserved", rounds, f"unobserved.{level}.per_s", "0.1.0", f"before.{level}.per_s")
        yield compare(title, rounds, f"alone.{level}.per_s", "PostgreSQL", postgres)
        yield compare(f"{title}, with NATS", rounds, f"nats.{level}.per_s", "PostgreSQL", postgres)
        ours, theirs = (
            " / ".join(f"{median(rounds, f'{system}.{level}.{part}_ms'):.1f}" for part in ("p50", "p99"))
            for system in ("alone", "postgres")
        )
        yield f"A cycle's p50 / p99 in ms, {callers}", ours, f"PostgreSQL: {theirs}", ""


def allowed(bench: Bench) -> Iterator[Row]:
    rounds = bench.alternate(
        echo=bench.ours("echo"), allowed=bench.ours("allowed"), before=bench.first_release("allowed")
    )
    title = "Rule-allowed calls a second, 64 callers"
    yield compare(title, rounds, "allowed.per_s", "0.1.0", "before.per_s")
    yield compare(title, rounds, "allowed.per_s", "A bare echo", "echo.per_s")


def scale(bench: Bench) -> Iterator[Row]:
    rounds = figures(bench.ours("scale"))
    title = "Cycles a second with 1,000,000 stored"
    yield compare(title, rounds, "cycles.1000000.per_s", "With 100,000", "cycles.100000.per_s")
    title = "Time to serve after `kill -9` with 1,000,000, in ms"
    yield compare(title, rounds, "restart_ms.1000000", "With 10,000", "restart_ms.10000")


def memory(bench: Bench) -> Iterator[Row]:
    sizes = figures(bench.ours("memory"))
    for title, figure in [
        ("Idle", "idle_mb"),
        ("100,000 pending, 10,000 waiting on 100 connections", "waiting_on_100_connections_mb"),
        ("The same, on 10,000 connections", "waiting_on_their_own_mb"),
    ]:
        yield title, f"{sizes[figure]:.0f} MB", "", ""


def cluster(bench: Bench) -> Iterator[Row]:
    rounds = bench.alternate(cluster=bench.ours("cluster"), alone=bench.ours("cycle"))
    title = "Cycles a second in a cluster, 64 callers"
    yield compare(title, rounds, "cluster.per_s", "A lone broker", "alone.c64.per_s")
    for pause in figures(bench.ours("failover")):
        ours, theirs = pause["countersign_s"], pause["nats_s"]
        yield "Pause after `kill -9` of NATS's leader", f"{ours:.1f} s", f"NATS: {theirs:.1f} s", f"{ours / theirs:.2f}"


PARTS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    part.__name__: part for part in (cycle, allowed, scale, memory, cluster)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--seconds", type=int, default=3, help="for each rate")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--earlier", type=Path, help="a release build of 0.1.0, instead of making one")
    options = parser.parse_args()
    build = ["cargo", "build", "--release", "--workspace", "--bins", "--example", "measure"]
    subprocess.run(build, cwd=ROOT, check=True)
    # Each waiting caller may have a connection of its own.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)

    bench = Bench(str(options.seconds), options.rounds, options.earlier and options.earlier.resolve())
    rows = [row for name in options.only for row in PARTS[name](bench)]
    for row in [("Measure", "Countersign", "Beside", "Ratio"), ("---",) * 4, *rows]:
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
