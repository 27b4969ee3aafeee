"""The turns that come before a case's input: taking them from a conversation, and giving them to an agent."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from django.db.models import Exists, OuterRef, Q

from apps.agents.pins import CLIENT
from apps.agents.transcript import Transcript
from apps.core.data.redaction import redact
from apps.core.errors import Code, SoitError
from apps.ledger.access import readings
from apps.ledger.access.runs import readable_runs
from apps.ledger.models import Run
from apps.ledger.storage.content import Contents
from apps.ledger.storage.run_files import ATTACHMENTS
from apps.llm.protocols import reading
from apps.llm.protocols.reading import Said
from apps.llm.protocols.views import ASSISTANT
from apps.llm.targets.routes import protocol_of_route
from apps.tenancy.actors import Actor

Turn = dict[str, Any]

MAX_TURNS = 200
NO_RESULT = "The call has no result."
_USER = "user"


def runs_before(run_ids: Collection[str]) -> dict[str, set[str]]:
    """For each of these runs, those that came before it in its conversation, which its case has copied."""
    found = {}
    for run in Run.objects.filter(id__in=run_ids).exclude(thread=None, conversation=None):
        same = Q(conversation=run.conversation_id) if run.is_direct else Q(thread=run.thread_id or "")
        found[run.id] = set(Run.objects.filter(same, id__lt=run.id).values_list("id", flat=True))
    return found


def with_an_erased_turn(run_ids: Collection[str]) -> set[str]:
    """Those of these runs that were sent an earlier turn of their chat, which someone has since had erased.

    A direct call that repeats an erased turn is erased with it.
    """
    erased = Run.objects.filter(
        thread=OuterRef("thread"), id__lt=OuterRef("id"), labels_erased_at__gt=OuterRef("created_at")
    )
    return set(Run.objects.filter(Exists(erased), id__in=run_ids).values_list("id", flat=True))


def record_reading(actor: Actor, cases: Iterable[dict[str, Any]]) -> None:
    """Audits that the actor has read the runs that these cases' earlier turns came from."""
    sources = {case.get("source_run_id", "") for case in cases if "earlier" in case} - {""}
    others = Run.objects.filter(id__in=sources).exclude(principal_id=actor.user_id)
    before = runs_before(list(others.values_list("id", flat=True))) if sources else {}
    readings.record_ids(actor, set().union(*before.values()), readings.Via.SUITE)


def of_agent_run(actor: Actor, run: Run, warnings: list[str]) -> list[Turn]:
    """The messages that the run's model was given before its input."""
    pinned = Contents([run], [run.pinned_digest]).value(run.id, run.pinned_digest)
    # Only a run's own thread tells an erasure which runs a case has copied.
    history = readable_runs(actor).filter(
        id__in=pinned["history"], thread_id=run.thread_id or "", erased_at=None
    )
    readings.record(actor, runs := list(history), readings.Via.SUITE)
    if len(runs) < len(pinned["history"]):
        warnings.append(
            "Some earlier turns are left out: they are erased, or you may not read them."
            if run.thread_id
            else "Its earlier turns are left out. To keep them, make a case of the run that it repeats."
        )
    transcript = Transcript("")
    transcript.add_history([one.id for one in runs])
    if pinned.get(ATTACHMENTS):
        warnings.append("Its attachments are left out, since a case has only text.")
    messages = [*transcript.messages, *pinned.get(CLIENT, {}).get("earlier", [])]
    return _turns_in(reading.said_in_request(None, {"messages": messages}), warnings)


def of_model_call(run: Run, warnings: list[str]) -> tuple[str, list[Turn]]:
    """The last thing that the user said in a direct call's request, and the turns before that."""
    request = Contents([run], [run.input_digest]).value(run.id, run.input_digest)
    protocol = protocol_of_route(request)
    messages = reading.said_in_request(protocol, request) if reading.is_chat(protocol, request) else []
    asked = [at for at, said in enumerate(messages) if said.role == _USER and said.text.strip()]
    if not asked:
        raise SoitError(Code.CONFLICT, "This call has no message from a user, so it cannot become a case.")
    last = messages[asked[-1]]
    if any(said.is_instruction for said in messages) or request.get("tools"):
        warnings.append("Its program's instructions and tools are left out. The agent uses its own.")
    if later := len(messages) - asked[-1] - 1:
        warnings.append(f"What followed the user's last message is left out ({later} more).")
    # The user's message may also bring the results of the answer before it.
    results = Said(_USER, tool_results=last.tool_results, attachments=last.attachments)
    return redact(last.text), _turns_in([*messages[: asked[-1]], results], warnings)


def _turns_in(messages: Sequence[Said], warnings: list[str]) -> list[Turn]:
    turns: list[Turn] = []
    waiting: list[tuple[str, dict[str, Any]]] = []
    for said in messages:
        for result in said.tool_results:
            if found := next((one for one in waiting if one[0] == result.call_id), None):
                found[1]["result"] = result.text
                waiting.remove(found)
        if said.tool_calls:
            waiting = [
                (
                    use.id,
                    {"name": _usable(use.name), "arguments": _object(use.arguments), "result": NO_RESULT},
                )
                for use in said.tool_calls
            ]
        turn: Turn = {"content": said.text} if said.text.strip() else {}
        if said.tool_calls:
            turn["tool_calls"] = [call for _, call in waiting]
        if turn and said.role in (_USER, ASSISTANT):
            turns.append({"role": said.role, **turn})
    if any(said.attachments for said in messages):
        warnings.append("Images and files are left out, since a case has only text.")
    if len(turns) > MAX_TURNS:
        warnings.append(f"Only the last {MAX_TURNS} of its {len(turns)} earlier messages are kept.")
    return list(redact(turns[-MAX_TURNS:]))


def as_messages(turns: Sequence[Turn]) -> Iterator[dict[str, Any]]:
    """In OpenAI's chat format, as an agent's transcript has them."""
    made = 0
    for turn in turns:
        # Nine letters and digits suit the strictest servers.
        calls = {f"case{made + at:05d}": call for at, call in enumerate(turn.get("tool_calls", ()))}
        made += len(calls)
        message = {"role": turn["role"], "content": turn.get("content")}
        if calls:
            message["tool_calls"] = [
                {
                    "id": call_id,
                    "type": "function",
                    "function": {
                        "name": call["name"],
                        "arguments": json.dumps(call["arguments"], ensure_ascii=False),
                    },
                }
                for call_id, call in calls.items()
            ]
        yield message
        for call_id, call in calls.items():
            result = call["result"]
            text = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
            yield {"role": "tool", "tool_call_id": call_id, "content": text}


def _usable(name: str) -> str:
    return re.sub("[^a-zA-Z0-9_-]", "_", name)[:64] or "_"


def _object(arguments: Any) -> dict[str, Any]:
    return arguments if isinstance(arguments, dict) else {"input": arguments}
