"""Tools and skills as the targets that `ports` calls."""

import copy
import inspect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

from apps.core.errors import Code, Invalid, SoitError, not_found
from apps.egress.urls import urls_among
from apps.ledger.charges import Charge
from apps.ledger.models import Effect, Run
from apps.policy.callers import template_values
from apps.ports import Attempt, Reply, Target
from apps.ports.targets import Token, TokenContext
from apps.secrets.models import Secret
from apps.tenancy.models import Workspace
from apps.tenancy.snapshots import per_revision
from apps.tools.definitions import TOOLS
from apps.tools.functions import runner
from apps.tools.functions.base import Function
from apps.tools.functions.registry import installed
from apps.tools.http import identity, request
from apps.tools.mcp import attempts, sdk
from apps.tools.models import McpServer, Part, Skill, Tool
from apps.tools.oauth.setups import setup_of
from apps.tools.oauth.tokens import token_for
from apps.tools.schemas.validation import check_arguments
from apps.tools.skills import definitions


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

    def require_usable(self, run: Run) -> None:
        _require_enabled(self.tool)

    async def token_from(self, context: TokenContext) -> Token | None:
        return await token_for(setup, context) if (setup := setup_of(self.tool)) else None

    def urls_among(self, arguments: Any) -> Iterable[tuple[str, str]]:
        return urls_among(arguments, self.tool.url_arguments)

    def worst_case(self, arguments: Any) -> Charge:
        price = self.tool.price or {"call": "0"}
        return Charge(self.tool.source_kind, "call", Decimal(price["call"]), {"calls": 1}, price)


@dataclass(frozen=True)
class HttpTarget(ToolTarget):
    #: `run` and `principal`, for the templates.
    caller: dict[str, Any] = field(default_factory=dict)

    may_answer_late = True

    def for_run(self, run: Run) -> Target:
        return HttpTarget(self.tool, self.secrets, template_values(run))

    def check(self, arguments: Any) -> None:
        check_arguments(self.tool.input_schema, arguments)
        identity.require_end_user(self.tool, self.caller)
        request.prepare(self.tool, arguments, self.caller)

    def left_out(self, arguments: Any) -> list[str]:
        return request.left_out(self.tool, arguments, self.caller)

    def url_for(self, arguments: Any) -> str:
        return str(self.tool.http["url"])

    def preview(self, arguments: Any) -> dict[str, Any]:
        return request.preview(self.tool, arguments, self.caller)

    async def send(self, attempt: Attempt, arguments: Any) -> Reply:
        result, files = await request.send(self.tool, self.secrets, attempt, arguments, caller=self.caller)
        return Reply(result, self.worst_case(arguments), files=files)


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
        """The stricter of the tool's and the function's: an upgrade may have turned a read into a write."""
        return Effect.strictest(self.tool.effect, self.function.effect)

    @property
    def may_answer_late(self) -> bool:
        """True for a sync function: a coroutine is cancelled at its timeout, but a thread cannot be."""
        return not inspect.iscoroutinefunction(self.function.run)

    def check(self, arguments: Any) -> None:
        """An owner's schema can narrow the function's own, and never widen it."""
        check_arguments(self.tool.input_schema, arguments)
        check_arguments(self.function.input_schema, arguments)

    def url_for(self, arguments: Any) -> str | None:
        return self.function.url(arguments) if self.function.url else None

    async def send(self, attempt: Attempt, arguments: Any) -> Reply:
        return Reply(
            await runner.run(self.tool, self.function, attempt, arguments), self.worst_case(arguments)
        )


class McpTarget(ToolTarget):
    may_answer_late = True
    keeps_callers_apart = True

    @property
    def server(self) -> McpServer:
        assert self.tool.server is not None
        return self.tool.server

    @property
    def definition(self) -> dict[str, Any]:
        server = {"name": self.server.name, "url": self.server.url, "auth": self.server.auth}
        return {**super().definition, "mcp_server": server, "pin": self.tool.pin_digest}

    def require_usable(self, run: Run) -> None:
        super().require_usable(run)
        tool = self.tool
        if tool.drift:
            message = (
                f"{tool.ref} has been {tool.drift} on its server since it was pinned. "
                "An owner can review that under Admin > MCP servers."
            )
            raise SoitError(Code.TOOL_DEFINITION_CHANGED, message)
        if run.version is not None and run.version.spec.get("pins", {}).get(tool.ref) != tool.pin_digest:
            message = (
                f"{tool.ref} is no longer the tool that {run.name}, {run.version}, was published "
                "with. Publish it again."
            )
            raise SoitError(Code.TOOL_DEFINITION_CHANGED, message)

    def check(self, arguments: Any) -> None:
        check_arguments(self.tool.input_schema, arguments)

    def url_for(self, arguments: Any) -> str:
        return self.server.url

    async def prepare(self) -> None:
        await sdk.load()

    async def send(self, attempt: Attempt, arguments: Any) -> Reply:
        price = self.worst_case(arguments)
        return await attempts.ToolCall(self.tool, self.secrets, attempt, price).make(arguments)


@dataclass(frozen=True)
class SkillTarget(Target):
    """Loading a skill is a call like any other, so that it is on the record and can be replayed."""

    skill: Skill

    effect = Effect.READ
    timeout_seconds = 30
    max_attempts = 1
    secret_ids = ()
    error_code = Code.TOOL_ERROR

    @property
    def definition(self) -> dict[str, Any]:
        return definitions.SKILLS.describe(self.skill)

    def require_usable(self, run: Run) -> None:
        _require_enabled(self.skill)

    def check(self, arguments: Any) -> None:
        definitions.load(self.skill, arguments)

    def url_for(self, arguments: Any) -> None:
        return None

    def worst_case(self, arguments: Any) -> Charge:
        return Charge(
            "plugin" if self.skill.plugin_id else "builtin", "call", Decimal(0), {"calls": 1}, {"call": "0"}
        )

    async def send(self, attempt: Attempt, arguments: Any) -> Reply:
        return Reply(definitions.load(self.skill, arguments), self.worst_case(arguments))


def _require_enabled(part: Part) -> None:
    if not part.is_enabled:
        raise SoitError(
            Code.FORBIDDEN,
            f"The plugin {part.plugin} is disabled. An owner can enable it under Admin > Plugins.",
        )


_TARGETS: dict[str, Any] = {
    Tool.Kind.MCP: McpTarget,
    Tool.Kind.HTTP: HttpTarget,
    Tool.Kind.FUNCTION: FunctionTarget,
}


@per_revision
def _targets(workspace: Workspace) -> Mapping[str, ToolTarget]:
    tools = list(Tool.present())
    ids = dict(Secret.objects.values_list("name", "id"))
    return {
        tool.ref: _TARGETS[tool.kind](tool, {name: ids.get(name, name) for name in tool.sent_secret_names})
        for tool in tools
    }


@per_revision
def _skills(workspace: Workspace) -> Mapping[str, SkillTarget]:
    return {skill.ref: SkillTarget(skill) for skill in Skill.objects.select_related("plugin")}


def resolve(workspace: Workspace, ref: str) -> Target:
    if (target := (_skills if ref.startswith(definitions.PREFIX) else _targets)(workspace).get(ref)) is None:
        raise not_found("tool", ref)
    return target


def resolve_with(settings: Mapping[str, Any], workspace: Workspace, ref: str) -> Target:
    """Resolves a tool with the caller's own `timeout_seconds` or `max_attempts`.

    Only the tool's own definition can allow a write more attempts, so a caller can only lower those.
    """
    target = resolve(workspace, ref)
    if not (settings and isinstance(target, ToolTarget)):
        return target
    tool = copy.copy(target.tool)
    vars(tool).update(settings)
    if "max_attempts" in settings and target.effect == Effect.WRITE:
        tool.max_attempts = min(settings["max_attempts"], target.max_attempts)
    return replace(target, tool=tool)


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
