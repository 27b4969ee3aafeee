"""What a client's tool does, and whether its results can be trusted."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from fnmatch import fnmatchcase

from apps.ledger.models import Effect
from apps.tenancy.models import Workspace
from apps.tenancy.snapshots import per_revision
from apps.tools.models import ClientTool


class Source(StrEnum):
    OWNER = "owner"
    BUILT_IN = "built_in"
    DEFAULT = "default"


@dataclass(frozen=True)
class Settings:
    effect: str
    untrusted: bool
    source: Source


UNKNOWN = Settings(Effect.WRITE.value, untrusted=True, source=Source.DEFAULT)

# Claude Code's tools, and then Codex's. A shell can fetch anything, so its output is untrusted. The
# project's own files are trusted. A sub-agent's calls are judged one by one, so starting it changes nothing.
_KNOWN = {
    (Effect.READ, False): """
        Read Glob Grep LSP TodoWrite TaskCreate TaskGet TaskList TaskUpdate AskUserQuestion EnterPlanMode
        ExitPlanMode Skill ToolSearch ListAgents ReportFindings
        view_image update_plan tool_search request_user_input message_user__request_user_input
        list_agent_models goals__create_goal goals__get_goal goals__update_goal clock__sleep
    """,
    (Effect.READ, True): """
        WebFetch WebSearch Agent TaskOutput ListMcpResourcesTool ReadMcpResourceTool
        list_mcp_resources list_mcp_resource_templates read_mcp_resource multi_agent_v1__*
    """,
    (Effect.WRITE, False): """
        Edit Write NotebookEdit TaskStop EnterWorktree ExitWorktree CronCreate CronDelete ScheduleWakeup
        apply_patch
    """,
    (Effect.WRITE, True): """
        Bash PowerShell Monitor Workflow
        exec_command write_stdin shell shell_command local_shell exec
    """,
}
_BUILT_IN = {
    name: Settings(effect.value, untrusted, Source.BUILT_IN)
    for (effect, untrusted), names in _KNOWN.items()
    for name in names.split()
}
# SOIT's own MCP server, under the name that Connect your app gives it. It judges each call when it arrives.
_BUILT_IN["mcp__soit__*"] = Settings(Effect.READ.value, untrusted=True, source=Source.BUILT_IN)


class _Table:
    """A name's own entry wins, and then the longest pattern that matches it."""

    def __init__(self, entries: Mapping[str, Settings]) -> None:
        self._entries = entries
        self._patterns = sorted(
            (name for name in entries if "*" in name), key=lambda name: (-len(name), name)
        )

    def get(self, name: str) -> Settings | None:
        matching = (self._entries[pattern] for pattern in self._patterns if fnmatchcase(name, pattern))
        return self._entries.get(name) or next(matching, None)


_BUILT_IN_TABLE = _Table(_BUILT_IN)


@per_revision
def _set_by_owners(workspace: Workspace) -> _Table:
    return _Table(
        {one.name: Settings(one.effect, one.untrusted, Source.OWNER) for one in ClientTool.present()}
    )


def settings_of(workspace: Workspace, name: str) -> Settings:
    return _set_by_owners(workspace).get(name) or _BUILT_IN_TABLE.get(name) or UNKNOWN
