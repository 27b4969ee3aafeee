"""The target of a call to a tool that a client runs. SOIT judges the call, and sends nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from apps.core.errors import Code, SoitError, not_found
from apps.ledger.models import CLIENT_TOOL_PREFIX, Effect
from apps.ledger.outcomes import AttemptResult
from apps.ports import Attempt, Failure, Reply, Target
from apps.ports.targets import Asking, Builtin
from apps.tenancy.models import Workspace
from apps.tools.client.settings import Settings, Source, settings_of
from apps.tools.schemas.validation import check_arguments

#: The key under which a front-end tool's question asks for the result.
ASK = "client"

_ANSWER = {
    "type": "object",
    "properties": {"result": {"type": "string"}, "error": {"type": "string"}},
    "required": ["result"],
}


@dataclass(frozen=True)
class ClientTarget(Builtin):
    settings: Settings

    @property
    def effect(self) -> str:  # type: ignore[override]
        return self.settings.effect

    @property
    def is_untrusted(self) -> bool:
        return self.settings.untrusted

    def preview(self, arguments: Any) -> dict[str, Any]:
        return {"url": None, "run_by": "client"}

    async def send(self, attempt: Attempt, arguments: Any) -> Reply:
        raise AssertionError("Its call has a `Handover`, whose commit takes the place of sending.")


def resolve(workspace: Workspace, ref: str, declared_effect: str | None = None) -> Target:
    """A program may declare its own function's effect. That cannot loosen what the workspace knows of it."""
    settings = settings_of(workspace, ref.removeprefix(CLIENT_TOOL_PREFIX))
    if declared_effect is None:
        return ClientTarget(ref, settings)
    known = [] if settings.source is Source.DEFAULT else [settings.effect]
    effect = Effect.strictest(declared_effect, *known)
    return ClientTarget(ref, Settings(effect, settings.untrusted, settings.source))


def offer_of(name: str, description: str, parameters: Any) -> dict[str, Any]:
    """A front end's tool, as an agent's run is given it."""
    return {
        "ref": CLIENT_TOOL_PREFIX + name,
        "name": name,
        "description": description,
        "parameters": parameters,
    }


def resolve_offer(offers: Sequence[dict[str, Any]], workspace: Workspace, ref: str) -> Target:
    for offer in offers:
        if offer["ref"] == ref:
            return _FrontEndTool(ref, settings_of(workspace, offer["name"]), offer)
    raise not_found("tool", ref)


@dataclass(frozen=True)
class _FrontEndTool(ClientTarget):
    """An agent's run needs the result, so the call waits for it as a question to the caller."""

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
