"""The one governed call. Every executor and entry point calls models and tools through `ports.call`."""

from apps.ports.calls import call
from apps.ports.direct import STEP_KEY, DirectResult, call_directly, collect, register_direct
from apps.ports.resolutions import report, resolve
from apps.ports.targets import Attempt, Call, Failure, Reply, Target

__all__ = [
    "STEP_KEY",
    "Attempt",
    "Call",
    "DirectResult",
    "Failure",
    "Reply",
    "Target",
    "call",
    "call_directly",
    "collect",
    "register_direct",
    "report",
    "resolve",
]
