"""Walks a folder as a search would, and lists what policy wants to hear of."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from .. import v1
from . import git
from .limit import GaveUp, Limit

_FOUND_MAX = 1000
_IGNORE_FILES = (".gitignore", ".ignore", ".rgignore")


def found(folder: Path, search: v1.Search, is_in_git: bool, limit: Limit) -> list[v1.Found]:
    only, skipped = _names(search.only, re.IGNORECASE), [_names(search.skip_files), _names(search.skip_folders)]
    ends = _names(search.sought, re.IGNORECASE)
    depths = {pattern.count("/") + 1 for pattern in search.sought}
    may_skip = not search.only or not search.follows_links
    ignored = git.ignored(folder) if search.skips_ignored and may_skip and is_in_git else set()
    met: list[v1.Found] = []

    def walk(inner: Path, depth: int, is_in_sought: bool, restored: list[str]) -> None:
        restored = restored + _restored_in(inner)
        is_restored = _names(restored)
        for entry in _entries(inner):
            limit.count()
            name, is_folder, is_link = entry.name, entry.is_dir(follow_symlinks=False), entry.is_symlink()
            path = entry.path[len(str(folder)) :].lstrip("/")
            is_left_out = path in ignored or (search.skips_hidden and may_skip and name.startswith("."))
            if is_left_out and not only.fullmatch(name) and not is_restored.fullmatch(name):
                continue
            if name == ".git" or skipped[is_folder].fullmatch(name):
                continue
            names = entry.path.split("/")
            is_sought = is_in_sought or any(ends.fullmatch("/".join(names[-count:])) for count in depths)
            if is_folder:
                if depth != search.depth:
                    walk(Path(entry.path), depth + 1, is_sought, restored)
                continue
            leads_to_folder = is_link and search.follows_links and os.path.isdir(entry.path)
            is_opened = search.follows_links if is_link else is_sought
            if leads_to_folder or (is_opened and (not search.only or only.fullmatch(name))):
                real = os.path.realpath(entry.path) if is_link else ""
                met.append(v1.Found(path=path, real=real, is_folder=leads_to_folder))
                if len(met) > _FOUND_MAX:
                    raise GaveUp

    walk(folder, 1, False, [name for above in folder.parents for name in _restored_in(above)])
    return sorted(met, key=lambda one: one.path)


def _names(patterns: Iterable[str], flags: int = 0) -> re.Pattern[str]:
    choices = [re.escape(pattern).replace(r"\*", "[^/]*").replace(r"\?", "[^/]") for pattern in patterns]
    return re.compile("|".join(choices) or "(?!)", flags)


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except PermissionError:
        # The search cannot read it either.
        return []


def _restored_in(folder: Path) -> list[str]:
    """The names that a `!` line makes ripgrep search, though they are hidden or ignored. In doubt, more of them."""
    files = [folder / name for name in _IGNORE_FILES if os.path.isfile(folder / name)]
    lines = [line.strip() for file in files for line in file.read_text("utf-8-sig", "replace").splitlines()]
    names = [line[1:].rstrip("/").rsplit("/", 1)[-1] for line in lines if line.startswith("!")]
    return ["*" if re.search(r"[\[{\\]", name) else name for name in names]
