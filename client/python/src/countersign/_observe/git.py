"""Which repository holds a path, and whether it could give a file back."""

import os
import re
import subprocess
from pathlib import Path

from .. import v1
from .limit import GaveUp

_POINTER_BYTES_MAX = 4096
# The ends of the names of the settings that git runs.
_PROGRAM_SETTINGS = (
    ".clean",
    ".smudge",
    ".process",
    ".textconv",
    "command",
    ".driver",
    ".external",
    ".program",
    ".fsmonitor",
)
# These find code in the folder that they start in.
_LOADER = re.compile(
    r"(bun|bundle|cargo|deno|go|just|make|mise|node|npm|npx|perl|php|pnpm|poetry|python|ruby|uv|yarn)[\d.]*"
)
_HOOKS_MAX = 64


def note_holder(found: v1.Observation, path: Path) -> None:
    """Goes up from `path`, as git would."""
    for folder in (path, *path.parents):
        if repository := _repository_at(folder / ".git"):
            found.worktree, found.repository = str(folder), str(repository)
            return
        if os.path.lexists(folder / "HEAD") and ".git" not in folder.parts:
            has = {name for name in ("commondir", "objects", "refs") if os.path.lexists(folder / name)}
            if "commondir" in has or has >= {"objects", "refs"}:
                found.is_bare = True
                return


def _repository_at(entry: Path) -> Path | None:
    if entry.is_dir():
        return Path(os.path.realpath(entry)) if (entry / "HEAD").exists() else None
    own = _named_in(entry, "gitdir:")
    # A worktree belongs to a repository only if that one lists it.
    if own and _named_in(own / "gitdir") == entry:
        return _named_in(own / "commondir") or own
    return own


def _named_in(file: Path, prefix: str = "") -> Path | None:
    if not file.is_file() or file.stat().st_size > _POINTER_BYTES_MAX:
        return None
    text = file.read_text(encoding="utf-8")
    return Path(os.path.realpath(file.parent / text.removeprefix(prefix).strip())) if text.startswith(prefix) else None


def state(worktree: Path, file: Path) -> "v1.GitState":
    """`git status` would run the repository's filters and file monitor, so the bytes are compared with the index."""
    match _git(worktree, "ls-files -z -t --stage --cached --others --exclude-standard", file).split(" "):
        case [""]:
            return v1.GIT_STATE_IGNORED
        case ["?", *_]:
            return v1.GIT_STATE_UNTRACKED
        case [_, _, saved, *_] if _git(worktree, "hash-object --no-filters", file).strip() == saved:
            return v1.GIT_STATE_SAVED
    return v1.GIT_STATE_CHANGED


def ignored(folder: Path) -> set[str]:
    """The files and folders below `folder` that git ignores."""
    listed = _git(folder, "ls-files -z --others --ignored --exclude-standard --directory", Path("."))
    return {name.rstrip("/") for name in listed.split("\0")}


def hooks(worktree: Path, repository: Path) -> list[str]:
    """The names of the active hooks, and of the settings that run the checkout's code or come from its files."""

    def is_in_checkout(name: str) -> bool:
        file = Path(os.path.realpath(worktree / name))
        return os.path.isfile(file) and file.is_relative_to(worktree) and not file.is_relative_to(repository)

    def loads_code(word: str) -> bool:
        return _LOADER.fullmatch(word.rpartition("/")[2]) is not None or is_in_checkout(word)

    listed = _git(worktree, "config --list -z --show-origin").split("\0")
    found, is_moved = [], False
    for origin, setting in zip(listed[::2], listed[1::2], strict=False):
        key, _, value = setting.partition("\n")
        runs_code = key.endswith(_PROGRAM_SETTINGS) and any(map(loads_code, re.split(r"""[ "']""", value)))
        if runs_code or key.startswith("hook.") or is_in_checkout(origin.removeprefix("file:")):
            found.append(key)
        is_moved |= key == "core.hookspath"
    folder = worktree / _git(worktree, "rev-parse --git-path hooks").rstrip() if is_moved else repository / "hooks"
    found += [entry.name for entry in folder.glob("*") if "." not in entry.name]
    if len(found) > _HOOKS_MAX:
        raise GaveUp
    return found


def holds_repository(worktree: Path, repository: Path) -> bool:
    listed = _git(worktree, "ls-files -z --stage --others --exclude-standard").split("\0")
    folders = [line.split("\t")[-1] for line in listed if line.startswith("160000 ") or line.endswith("/")]
    inner = (_repository_at(worktree / folder / ".git") for folder in folders)
    return any(one and not one.is_relative_to(repository) for one in inner)


def _git(folder: Path, arguments: str, path: Path | None = None) -> str:
    git = ["git", "--literal-pathspecs", "-c", "core.fsmonitor=false", "-c", "safe.directory=*", "-C", str(folder)]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    command = [*git, *arguments.split(), *(["--", str(path)] if path else [])]
    ended = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if ended.returncode != 0:
        raise GaveUp
    return os.fsdecode(ended.stdout)
