"""A tool as `ports` calls it."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from apps.core.errors import Code, Invalid, SoitError, not_found
from apps.egress.urls import urls_among
from apps.ledger.charges import Charge
from apps.ledger.models import Effect, Run
from apps.ports import Attempt, Reply, Target
from apps.secrets.models import Secret
from apps.tenancy.models import Workspace
from apps.tenancy.snapshots import per_revision
from apps.tools import http, running
from apps.tools.definitions import TOOLS
from apps.tools.functions import Function
from apps.tools.models import Tool
from apps.tools.registry import installed
from apps.tools.schemas import check_arguments


@dataclass(frozen=True)
class ToolTarget(Target):
    tool: Tool
    #: The id of each secret that the definition names. Arguments never add to these.
    secrets: Mapping[str, str]

    error_code = Code.TOOL_ERROR

    @property
    def effect(self) -> str:
        return self.tool.effect

    @property
    def timeout_seconds(self) -> float:
        return self.tool.timeout_seconds

    @property
    def max_attempts(self) -> int:
        return self.tool.max_attempts or (1 if self.effect == Effect.WRITE else 3)

    @property
    def secret_ids(self) -> Sequence[str]:
        return list(self.secrets.values())

    @property
    def definition(self) -> dict[str, Any]:
        return TOOLS.describe(self.tool)

    @property
    def is_untrusted(self) -> bool:
        return self.tool.untrusted

    def urls_among(self, arguments: Any) -> Iterable[tuple[str, str]]:
        return urls_among(arguments, self.tool.url_arguments)

    def worst_case(self, arguments: Any) -> Charge:
        price = self.tool.price or {"call": "0"}
        return Charge("builtin", "call", Decimal(price["call"]), {"calls": 1}, price)


class HttpTarget(ToolTarget):
    may_answer_late = True

    def check(self, arguments: Any) -> None:
        check_arguments(self.tool.input_schema, arguments)
        http.prepare(self.tool, arguments)

    def url_for(self, arguments: Any) -> str:
        return str(self.tool.http["url"])

    def preview(self, arguments: Any) -> dict[str, Any]:
        return http.preview(self.tool, arguments)

    async def send(self, attempt: Attempt, arguments: Any) -> Reply:
        return Reply(await http.send(self.tool, self.secrets, attempt, arguments), self.worst_case(arguments))


class FunctionTarget(ToolTarget):
    @property
    def function(self) -> Function:
        if (function := installed().get(self.tool.function or "")) is None:
            message = (
                f"The function {self.tool.function} is not installed in this process. "
                "The operator can install it."
            )
            raise SoitError(Code.SERVICE_UNAVAILABLE, message)
        return function

    @property
    def effect(self) -> str:
        """A package's upgrade may have turned a read into a write since the tool was saved."""
        return Effect.strictest(self.tool.effect, self.function.effect)

    @property
    def may_answer_late(self) -> bool:
        """A coroutine is stopped at its timeout. A thread cannot be."""
        return not inspect.iscoroutinefunction(self.function.run)

    def check(self, arguments: Any) -> None:
        """An owner's schema can narrow the function's own, and never widen it."""
        check_arguments(self.tool.input_schema, arguments)
        check_arguments(self.function.input_schema, arguments)

    def url_for(self, arguments: Any) -> str | None:
        return self.function.url(arguments) if self.function.url else None

    async def send(self, attempt: Attempt, arguments: Any) -> Reply:
        return Reply(
            await running.run(self.tool, self.function, attempt, arguments), self.worst_case(arguments)
        )


_TARGETS: dict[str, Any] = {Tool.Kind.HTTP: HttpTarget, Tool.Kind.FUNCTION: FunctionTarget}


@per_revision
def _targets(workspace: Workspace) -> Mapping[str, ToolTarget]:
    tools = list(Tool.objects.all())
    ids = dict(Secret.objects.values_list("name", "id"))
    return {
        tool.ref: _TARGETS[tool.kind](tool, {name: ids.get(name, name) for name in tool.secret_names})
        for tool in tools
    }


def resolve(workspace: Workspace, ref: str) -> ToolTarget:
    if (target := _targets(workspace).get(ref)) is None:
        raise not_found("tool", ref)
    return target


def ref_of(workspace: Workspace, name: str) -> str:
    """The ref of the tool with this ref, name or id."""
    for ref, target in _targets(workspace).items():
        if name in (ref, target.tool.name, target.tool.id):
            return ref
    raise not_found("tool", name)


def read_arguments(run: Run, given: Any) -> Any:
    if not isinstance(given, dict):
        raise Invalid({"": "Give the tool's arguments as an object."})
    return given
