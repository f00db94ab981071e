"""A broker on loopback, in a home of its own, for the benchmarks that start whole processes."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BINARY = str(Path(os.environ.get("COUNTERSIGN_BIN", ROOT / "target/release/countersign")).resolve())


@contextmanager
def serving(policy: str, binary: str = BINARY) -> Iterator[dict[str, str]]:
    """Yields the environment in which commands find the broker."""
    with tempfile.TemporaryDirectory() as home:
        env, log = {"COUNTERSIGN_HOME": home, "PATH": os.environ["PATH"]}, Path(home, "serve.log")
        Path(home, "policy.toml").write_text(policy)
        serve = [binary, "serve", "--listen", "127.0.0.1:0"]
        with log.open("w") as output, subprocess.Popen(serve, env=env, stdout=output, stderr=output) as broker:
            try:
                while "is listening on" not in log.read_text():
                    if broker.poll() is not None:
                        sys.exit(f"the broker did not start: {log.read_text()}")
                    time.sleep(0.02)
                yield env
            finally:
                broker.terminate()
