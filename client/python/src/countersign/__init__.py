"""The Python SDK for Countersign: ask before acting, and follow what happens.

Only a `Permit` is a reason to act. Everything else is raised.
"""

from . import v1
from ._action import Action
from ._ask import Context, Options
from ._client import AsyncClient, Client, agate, gate
from ._decorator import gated
from ._errors import ConfigError, Error, InvalidReceipt, Rejected, Unreachable
from ._follow import AsyncFollower, Follower, Reset
from ._hash import action_hash
from ._permit import AsyncPermit, Permit, current_permit
from ._receipt import Receipt, verify
from ._refusal import Refusal, RefusalKind

__all__ = [
    "Action",
    "AsyncClient",
    "AsyncFollower",
    "AsyncPermit",
    "Client",
    "ConfigError",
    "Context",
    "Error",
    "Follower",
    "InvalidReceipt",
    "Options",
    "Permit",
    "Receipt",
    "Refusal",
    "RefusalKind",
    "Rejected",
    "Reset",
    "Unreachable",
    "action_hash",
    "agate",
    "current_permit",
    "gate",
    "gated",
    "v1",
    "verify",
]
