"""The one governed call. Every model and tool call of every executor and door is `ports.call`."""

from apps.ports.calls import call
from apps.ports.direct import STEP_KEY, DirectResult, call_directly, register_direct
from apps.ports.resolutions import resolve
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
    "register_direct",
    "resolve",
]
