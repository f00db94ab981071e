#!/usr/bin/env python3
"""Approval cycle on LangGraph with the SQLite checkpointer on disk (in process, no network).

Cycle: invoke until interrupt(), then invoke Command(resume=...) to the end; durability="sync".
Usage: langgraph_sqlite.py SCRATCH_DIR [--seconds 5]
Needs: `pip install langgraph langgraph-checkpoint-sqlite`.
Prints one JSON line. Concurrency is threads sharing one saver; each level gets a fresh database.
"""

import argparse
import json
import os
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from typing import TypedDict

for name in ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2"):
    os.environ[name] = "false"

from langgraph.checkpoint.sqlite import SqliteSaver  # type: ignore[import-not-found, unused-ignore]  # noqa: E402
from langgraph.graph import END, START, StateGraph  # type: ignore[import-not-found, unused-ignore]  # noqa: E402
from langgraph.types import Command, interrupt  # type: ignore[import-not-found, unused-ignore]  # noqa: E402

MAX_CYCLES = 100_000
BODY = "x" * 280


class State(TypedDict, total=False):
    body: str
    decision: str


def approval(state: State) -> State:
    return {"decision": interrupt(state["body"])}


def rss_mb() -> int:
    with open("/proc/self/status") as f:
        return next(int(line.split()[1]) for line in f if line.startswith("VmRSS")) // 1024


def level(args: argparse.Namespace, concurrency: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory(dir=args.scratch) as tmp, SqliteSaver.from_conn_string(f"{tmp}/lg.db") as saver:
        builder = StateGraph(State).add_node(approval).add_edge(START, "approval").add_edge("approval", END)
        graph = builder.compile(checkpointer=saver)
        latencies: list[float] = []

        def cycle() -> float:
            config = {"configurable": {"thread_id": str(uuid.uuid4())}}
            start = time.perf_counter()
            assert "__interrupt__" in graph.invoke({"body": BODY}, config, durability="sync")
            assert graph.invoke(Command(resume="approved"), config, durability="sync")["decision"] == "approved"
            return time.perf_counter() - start

        def loop(deadline: float) -> None:
            while time.perf_counter() < deadline and len(latencies) < MAX_CYCLES:
                latencies.append(cycle())

        for _ in range(5):
            cycle()
        start = time.perf_counter()
        with ThreadPoolExecutor(concurrency) as pool:
            list(pool.map(loop, [start + args.seconds] * concurrency))
        elapsed = time.perf_counter() - start
        latencies.sort()
        n = len(latencies)
        return {
            "cycles": n,
            "cycles_per_s": round(n / elapsed, 1),
            "p50_ms": round(latencies[n // 2] * 1e3, 2),
            "p99_ms": round(latencies[int(n * 0.99)] * 1e3, 2),
            "rss_mb": rss_mb(),
            "sqlite_synchronous": saver.conn.execute("PRAGMA synchronous").fetchone()[0],
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch")
    parser.add_argument("--seconds", type=float, default=5)
    args = parser.parse_args()
    os.makedirs(args.scratch, exist_ok=True)
    versions = f"{version('langgraph')}, sqlite saver {version('langgraph-checkpoint-sqlite')}"
    result = {"peer": "langgraph", "version": versions}
    print(json.dumps(result | {f"c{c}": level(args, c) for c in (1, 64)}))


if __name__ == "__main__":
    main()
