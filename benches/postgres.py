#!/usr/bin/env python3
"""Approval cycle on a plain PostgreSQL table, driven by pgbench (fsync on, loopback only).

Cycle: INSERT; conditional UPDATE + NOTIFY; conditional UPDATE: three commits, three round trips.
Nobody LISTENs, so delivery of the wake-up is not in the figures; there is no audit table.
Usage: postgres.py SCRATCH_DIR [--seconds 5] [--bindir DIR] [--no-notify]
Needs: PostgreSQL's server programs and pgbench. As root it runs them as the `postgres` user,
who must be able to enter SCRATCH_DIR.
Prints one JSON line. Memory is the PSS summed over the server's processes, under load.
"""

import argparse
import glob
import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from typing import Any

SCHEMA = """
DROP TABLE IF EXISTS approvals;
CREATE TABLE approvals (
    id bigserial PRIMARY KEY, idem uuid UNIQUE NOT NULL, state int NOT NULL,
    deadline timestamptz NOT NULL, body text NOT NULL);
CREATE INDEX ON approvals (deadline) WHERE state = 0;
"""
# \gset aborts the client unless exactly one row comes back, which checks each condition.
CYCLE = r"""
INSERT INTO approvals (idem, state, deadline, body)
    VALUES (gen_random_uuid(), 0, now() + interval '1 hour', repeat('x', 280)) RETURNING id \gset
UPDATE approvals SET state = 1 WHERE id = :id AND state = 0 RETURNING state{notify} \gset
UPDATE approvals SET state = 2 WHERE id = :id AND state = 1 RETURNING state \gset
"""
AS_USER: dict[str, Any] = {"user": "postgres", "group": "postgres", "extra_groups": []} if os.geteuid() == 0 else {}


def free_port() -> int:
    with socket.socket() as s:
        s.bind(("127.0.0.1", 0))
        return int(s.getsockname()[1])


def pss_mb(postmaster: int) -> int:
    children = subprocess.check_output(["ps", "-o", "pid=", "--ppid", str(postmaster)], text=True).split()
    files = [f"/proc/{pid}/smaps_rollup" for pid in [postmaster, *children]]
    text = subprocess.run(["cat", *files], capture_output=True, text=True, **AS_USER).stdout
    return sum(int(line.split()[1]) for line in text.splitlines() if line.startswith("Pss:")) // 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scratch")
    parser.add_argument("--seconds", type=int, default=5)
    parser.add_argument("--bindir", default=max(glob.glob("/usr/lib/postgresql/*/bin"), default="/usr/bin"))
    parser.add_argument("--no-notify", action="store_true")
    args = parser.parse_args()
    os.makedirs(args.scratch, exist_ok=True)

    with tempfile.TemporaryDirectory(dir=os.path.abspath(args.scratch)) as tmp:
        if AS_USER:
            shutil.chown(tmp, "postgres")
        port = free_port()
        env = {
            "PGHOST": "127.0.0.1",
            "PGPORT": str(port),
            "PGUSER": "bench",
            "PGDATABASE": "postgres",
            "PGDATA": f"{tmp}/data",
            "PATH": os.environ["PATH"],
            "LC_ALL": "C",
        }
        options: dict[str, Any] = {"cwd": tmp, "env": env, "text": True, **AS_USER}

        def run(program: str, *argv: str) -> str:
            return str(subprocess.check_output([f"{args.bindir}/{program}", *argv], timeout=60, **options))

        def level(concurrency: int) -> dict[str, float]:
            run("psql", "-qc", "SET client_min_messages = warning;" + SCHEMA)
            command = [
                f"{args.bindir}/pgbench",
                "-n",
                "-M",
                "prepared",
                "-f",
                "cycle.sql",
                "-c",
                str(concurrency),
                "-T",
                str(args.seconds),
                "-l",
                f"--log-prefix=log{concurrency}",
            ]
            with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as bench:
                time.sleep(args.seconds * 0.8)
                memory = pss_mb(postmaster)
                report = bench.communicate(timeout=60)[0]
            assert bench.returncode == 0, report
            with open(glob.glob(f"{tmp}/log{concurrency}.*")[0]) as f:
                micros = sorted(int(line.split()[2]) for line in f)
            n = len(micros)
            return {
                "cycles": n,
                "cycles_per_s": round(float(report.split("tps = ")[1].split()[0]), 1),
                "p50_ms": round(micros[n // 2] / 1e3, 2),
                "p99_ms": round(micros[int(n * 0.99)] / 1e3, 2),
                "pss_mb": memory,
            }

        with open(f"{tmp}/cycle.sql", "w") as f:
            f.write(CYCLE.format(notify="" if args.no_notify else ", pg_notify('approvals', id::text)"))
        run("initdb", "-U", "bench", "-A", "trust")
        run(
            "pg_ctl",
            "start",
            "-w",
            "-l",
            "server.log",
            "-o",
            "-c listen_addresses=127.0.0.1 -c unix_socket_directories= -c fsync=on -c synchronous_commit=on",
        )
        try:
            with open(f"{tmp}/data/postmaster.pid") as f:
                postmaster = int(f.readline())
            result = {"peer": "postgres", "version": run("postgres", "-V").strip(), "notify": not args.no_notify}
            result |= {f"c{c}": level(c) for c in (1, 64)}
        finally:
            run("pg_ctl", "stop", "-w", "-m", "immediate")
    print(json.dumps(result))


if __name__ == "__main__":
    main()
