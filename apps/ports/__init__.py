"""The one governed call. Every executor and entry point calls models and tools through `ports.call`."""

from apps.ports.calls import call
from apps.ports.direct.executor import STEP_KEY, register_direct
from apps.ports.direct.repeats import collect
from apps.ports.direct.requests import call_directly
from apps.ports.direct.results import DirectResult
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
