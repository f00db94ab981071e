"""What an agent means to do."""

import os
import shlex
import socket
from collections.abc import Callable, Iterable, Mapping
from typing import Self, TypedDict, Unpack

from . import v1
from ._config import StrPath, variable
from ._json import to_json
from ._refusal import uncheckable


class Place(TypedDict, total=False):
    project: StrPath | None
    cwd: StrPath | None
    home: StrPath | None
    site: str | None
    observes: bool


class Action:
    """A tool and its arguments: a mapping, or a JSON object as text.

    Unless told otherwise it is done here: on this host, in the current directory, as this user.
    `project` is where the agent was set to work, by default `$COUNTERSIGN_PROJECT` or the current
    directory. Policy trusts it, so never take it from a model. `cwd` does not move it. For an action
    that runs on another disk, as in a container, pass `observes=False`: its paths are then judged as written.

    The arguments are copied at once. If they cannot be written as JSON, `Refusal` is raised.
    """

    def __init__(
        self,
        tool: str,
        args: Mapping[str, object] | str = "{}",
        *,
        project: StrPath | None = None,
        cwd: StrPath | None = None,
        home: StrPath | None = None,
        site: str | None = None,
        observes: bool = True,
    ) -> None:
        try:
            text, self.has_decimals = (args, True) if isinstance(args, str) else to_json(args)
        except (TypeError, ValueError, RecursionError) as error:
            raise uncheckable(f"its arguments cannot be written as JSON: {error}") from error
        self.tool, self.args, self.observes = tool, text, observes
        self.project, self.cwd, self.home, self.site = project, cwd, home, site
        self.sandbox: v1.Sandbox = v1.SANDBOX_UNSPECIFIED
        self.sandbox_works: Callable[[], bool] = lambda: False

    @classmethod
    def shell(cls, command: str, **place: Unpack[Place]) -> Self:
        """A command line, as a shell would read it."""
        return cls("shell", {"command": command}, **place)

    @classmethod
    def program(cls, words: Iterable[StrPath], **place: Unpack[Place]) -> Self:
        """A program and its arguments, to be run without a shell."""
        if isinstance(words, str):
            raise TypeError("a program is a list of words; for a command line, use Action.shell")
        return cls.shell(shlex.join(os.fspath(word) for word in words), **place)

    @classmethod
    def read_file(cls, path: StrPath, **place: Unpack[Place]) -> Self:
        return cls("read_file", {"path": path}, **place)

    @classmethod
    def write_file(cls, path: StrPath, content: str, **place: Unpack[Place]) -> Self:
        return cls("write_file", {"path": path, "content": content}, **place)

    def to_wire(self) -> v1.Action:
        """The action as it would happen now. It has no observations, which `gate` and `claim` add."""
        try:
            project = os.path.realpath(self.project or variable("COUNTERSIGN_PROJECT") or ".")
            cwd = os.path.realpath(self.cwd or ".")
            home = os.path.realpath(self.home or os.path.expanduser("~"))
            site = self.site or variable("COUNTERSIGN_SITE") or socket.gethostname()
            return v1.Action(tool=self.tool, args=self.args, site=site, project=project, cwd=cwd, home=home)
        except OSError as error:
            raise uncheckable(f"its directory cannot be found: {error.strerror}") from error
        except ValueError as error:
            raise uncheckable("it holds text that is not valid Unicode, or a path that no file can have") from error

    def __repr__(self) -> str:
        # Arguments stay out of logs, even by accident.
        return f"Action({self.tool!r}, ...)"
