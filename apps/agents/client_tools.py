"""Tools that a run's caller executes itself.

A call passes the gates, and then waits for its result as a question to the caller.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from apps.core.errors import Code, SoitError, not_found
from apps.ledger.models import CLIENT_TOOL_PREFIX
from apps.ledger.outcomes import AttemptResult
from apps.ports import Attempt, Failure, Reply, Target
from apps.ports.targets import Asking, Builtin
from apps.tenancy.models import Workspace
from apps.tools.schemas.validation import check_arguments

#: The key under which a client tool's question asks for the result.
ASK = "client"

_ANSWER = {
    "type": "object",
    "properties": {"result": {"type": "string"}, "error": {"type": "string"}},
    "required": ["result"],
}


def offer_of(name: str, description: str, parameters: Any) -> dict[str, Any]:
    return {
        "ref": CLIENT_TOOL_PREFIX + name,
        "name": name,
        "description": description,
        "parameters": parameters,
    }


def resolve(offers: Sequence[dict[str, Any]], workspace: Workspace, ref: str) -> Target:
    for offer in offers:
        if offer["ref"] == ref:
            return _ClientTool(ref, offer)
    raise not_found("tool", ref)


@dataclass(frozen=True)
class _ClientTool(Builtin):
    offer: dict[str, Any]

    @property
    def definition(self) -> dict[str, Any]:
        return self.offer

    def check(self, arguments: Any) -> None:
        check_arguments(self.offer["parameters"], arguments)

    async def send(self, attempt: Attempt, arguments: Any) -> Reply:
        name = self.offer["name"]
        if attempt.answered is None:
            ask = {
                "message": f"The caller is to run its tool {name}.",
                "schema": _ANSWER,
                "arguments": arguments,
            }
            raise Asking({ASK: ask}, None, is_held_open=False)
        if (answer := attempt.answered.answers[ASK]) is None or answer.get("error"):
            error = SoitError(Code.TOOL_ERROR, f"The caller's tool {name} did not succeed.", {"body": answer})
            raise Failure(AttemptResult.REJECTED, error)
        return Reply(answer["result"], self.worst_case(arguments))
