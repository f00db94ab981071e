"""Answers policy's questions about this disk. The broker may be on another host, so only the asker can look."""

import concurrent.futures
import ctypes
import os
import re
import stat
import struct
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from .. import v1
from .._waiting import Waiter
from . import git, search
from .limit import GaveUp, Limit

_SECONDS_MAX = 3.0
_CONTENT_BYTES_MAX = 1 << 20
# The kernel dates a file by a clock that can be this far behind.
_TICK = 0.005
_SECRET = re.compile(
    rb"(passw|secret|token|_auth|api_?key|access_?key|extraheader|authorization)\w*[\"']?[ \t]*[=:][ \t]*[\"']?"
    rb"[^\s\"'$<]{6}|://[^/\s@$]*:[^/\s@$]+@|https?://[^/\s@$]{20,}@",
    re.IGNORECASE,
)
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, _BTIME_OFFSET = -100, 0x100, 0x800, 80


async def observe(waiter: Waiter, looks: Sequence[v1.Look], sandbox_works: Callable[[], bool]) -> list[v1.Observation]:
    """One observation for each look. It looks in a thread, and gives up on a file system that hangs."""
    found: concurrent.futures.Future[list[v1.Observation]] = concurrent.futures.Future()
    limit, now = Limit(_SECONDS_MAX), time.time()

    def look_at_all() -> None:
        found.set_result([_answer(look, now, limit, sandbox_works) for look in looks])

    threading.Thread(target=look_at_all, daemon=True).start()
    await waiter.wait(_SECONDS_MAX + 1, found)
    return found.result() if found.done() else [v1.Observation(id=one.id, path=one.path, gave_up=True) for one in looks]


def _answer(look: v1.Look, now: float, limit: Limit, sandbox_works: Callable[[], bool]) -> v1.Observation:
    found = v1.Observation(id=look.id, path=look.path)
    age = look.conversation_age.ToNanoseconds() / 1e9
    try:
        _fill(found, look, now - age - _TICK if look.HasField("conversation_age") else float("inf"), limit)
        found.gave_up = look.sandbox and not sandbox_works()
    except (GaveUp, OSError, RecursionError, ValueError):
        found.gave_up = True
    return found


def _fill(found: v1.Observation, look: v1.Look, began: float, limit: Limit) -> None:
    real = Path(os.path.realpath(look.path))
    if real != Path(look.path):
        found.real = str(real)
    found.kind = _kind(real)
    found.is_new = real.exists() and _is_new(real, began)
    git.note_holder(found, real)
    if look.git and found.kind == v1.FILE_KIND_FILE:
        limit.count()
        found.git = git.state(Path(found.worktree), real) if found.worktree else v1.GIT_STATE_UNTRACKED
    if look.hooks and found.worktree:
        found.hooks.extend(git.hooks(Path(found.worktree), Path(found.repository)))
        found.holds_repository = git.holds_repository(Path(found.worktree), Path(found.repository))
    if look.content and found.kind == v1.FILE_KIND_FILE:
        if real.stat().st_size > _CONTENT_BYTES_MAX:
            raise GaveUp
        found.has_secret = bool(_SECRET.search(real.read_bytes()))
    if look.whole and found.is_new:
        found.is_new = _holds_only_new(real, began, limit)
    if look.HasField("search") and found.kind == v1.FILE_KIND_FOLDER:
        found.found.extend(search.found(real, look.search, bool(found.worktree), limit))


def _kind(path: Path) -> "v1.FileKind":
    try:
        mode = path.stat().st_mode
    except (FileNotFoundError, NotADirectoryError):
        return v1.FILE_KIND_MISSING
    return {stat.S_IFREG: v1.FILE_KIND_FILE, stat.S_IFDIR: v1.FILE_KIND_FOLDER}.get(
        stat.S_IFMT(mode), v1.FILE_KIND_UNSPECIFIED
    )


def _holds_only_new(folder: Path, began: float, limit: Limit) -> bool:
    for entry in folder.iterdir():
        limit.count()
        is_folder = entry.is_dir() and not entry.is_symlink()
        if not _is_new(entry, began) or (is_folder and not _holds_only_new(entry, began, limit)):
            return False
    return True


def _is_new(path: Path, began: float) -> bool:
    status = path.lstat()
    return status.st_mtime >= began and (getattr(status, "st_birthtime", None) or _linux_birth_time(path)) >= began


def _linux_birth_time(path: Path) -> float:
    """Zero if it is not known. Python has no binding for `statx`."""
    statx, status = getattr(ctypes.CDLL(None), "statx", None), ctypes.create_string_buffer(256)
    if not statx or statx(_AT_FDCWD, bytes(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, status) != 0:
        return 0
    (known,), (seconds, nanoseconds) = struct.unpack_from("I", status), struct.unpack_from("qI", status, _BTIME_OFFSET)
    return float(seconds + nanoseconds / 1e9) if known & _STATX_BTIME else 0
