"""Running Hermes's commands in the sandbox that their permits name. The `countersign` program sets it up."""

import json
import re
import shlex
import shutil
import subprocess

from google.protobuf.json_format import MessageToDict

from .. import Action, v1

_LEAVING = re.compile(r"(\A\s*|[&;\n] *)countersign run --unconfined -- ")
# Runs `$1`, and then tells on descriptor 3 which folder it ended in.
_TELLS_FOLDER = """trap 'pwd >&3' EXIT; eval "set --; $1" 3>&-"""


def program() -> str | None:
    return shutil.which("countersign")


def leaving(command: str) -> str | None:
    """The command without the words by which a model asks to leave the sandbox, if it has them."""
    rest, count = _LEAVING.subn(r"\1", command)
    return rest if count else None


def offer(action: Action, found: str, is_declined: bool) -> None:
    action.sandbox = v1.SANDBOX_DECLINED if is_declined else v1.SANDBOX_AVAILABLE
    action.sandbox_works = lambda: subprocess.run([found, "confine"], capture_output=True, check=False).returncode == 0


def confined(found: str, spec: v1.Confinement, command: str) -> str:
    """Hermes's next command starts where this one's shell ends."""
    stated = {key: value for key, value in MessageToDict(spec).items() if key != "commands"}
    words = [found, "confine", "--spec", json.dumps(stated), "--", "bash", "-c", _TELLS_FOLDER, "bash", command]
    return (
        f"{{ __folder=$({shlex.join(words)} 3>&1 >&4 4>&-); __status=$?; }} 4>&1; "
        '[ ! -d "$__folder" ] || cd -- "$__folder"; (exit $__status)'
    )
