"""Reads what a turn's request says of its client's tools: which it offers, and what their calls returned."""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from apps.core.loop import from_snapshots, offload_unless
from apps.ledger.access import rights
from apps.ledger.actions import handovers
from apps.ledger.models import Handover, Report, ToolCall
from apps.ledger.turns import Turn
from apps.llm.client_calls import CLIENT_CALLS
from apps.llm.protocols import Protocol
from apps.llm.protocols.views import ToolResult
from apps.llm.response_fields import object_of
from apps.tenancy.actors import Actor
from apps.tenancy.models import Workspace
from apps.tenancy.roles import Action
from apps.tools.client import inventory, names
from apps.tools.client.settings import settings_of

State = ToolCall.State


class _Found(NamedTuple):
    result: ToolResult
    #: The tool's name, or "" if the request does not have the call.
    tool: str
    part: int
    position: int


async def read(actor: Actor, protocol: Protocol, turn: Turn) -> Turn:
    """Adds the outcomes that the turn reports, and marks it if one is from an untrusted tool."""
    offered, found = await offload_unless(turn.parts.is_quick, _examine, protocol, turn)
    if actor.can(Action.RUN) or await from_snapshots(rights.may_call_any, actor):
        await inventory.note(offered)
    if not found:
        return turn
    tools = {one.tool for one in found}
    is_untrusted = turn.is_untrusted or await from_snapshots(_is_any_untrusted, actor.workspace, tools)
    earlier = await handovers.in_answer(turn.earlier_run_id) if turn.earlier_run_id else []
    # Providers repeat ids, so a result counts only for a call in the answer that it follows.
    start = turn.judged_length or (turn.repeated.end if turn.repeated else 0)
    reports = _reports(earlier, [one for one in found if one.part >= start])
    return replace(turn, is_untrusted=is_untrusted, reports=list(reports))


def _examine(protocol: Protocol, turn: Turn) -> tuple[set[str], list[_Found]]:
    parts, offered, called, found = turn.parts, set[str](), dict[str, str](), []
    if any(part.path == ("tools",) for part in turn.new_parts):
        offered = inventory.unlisted(CLIENT_CALLS[protocol].offered_in(parts.request["tools"]))
    for index in range(max(parts.start, turn.judged_length), len(parts)):
        message = protocol.view(object_of(parts[index].message))
        called |= {call.id: call.name for call in message.tool_calls}
        for position, result in enumerate(message.tool_results):
            found.append(_Found(result, called.get(result.call_id, ""), index, position))
    return offered, found


def _is_any_untrusted(workspace: Workspace, tools: set[str]) -> bool:
    return any(not name or settings_of(workspace, names.usable(name)).untrusted for name in tools)


def _reports(earlier: list[Handover], found: list[_Found]) -> Iterator[Report]:
    by_id: dict[int | None, deque[ToolCall]] = defaultdict(deque)
    for handover in (one for one in earlier if one.is_permitted):
        by_id[handover.call_id_digest].append(handover.tool_call)
    for one in found if by_id else ():
        calls = by_id.get(handovers.digest_of_call_id(one.result.call_id))
        if calls and (call := calls.popleft()).status == State.UNREPORTED:
            status = State.FAILED if one.result.is_error else State.SUCCEEDED
            yield Report(tool_call=call, attempt=1, status=status.value, part=one.part, position=one.position)
