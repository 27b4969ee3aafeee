"""The one governed call. Every model and tool call of every executor and door is `ports.call`."""

from apps.ports.calls import call
from apps.ports.direct import DirectResult, call_directly
from apps.ports.targets import Attempt, Call, Failure, Reply, Target

__all__ = ["Attempt", "Call", "DirectResult", "Failure", "Reply", "Target", "call", "call_directly"]
