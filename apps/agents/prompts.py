"""The requests that an agent makes of its model.

The ledger does not store them, since the version, the input and the earlier steps hold all that is in them.
"""

from collections.abc import Iterator
from itertools import count
from typing import Any

from apps.agents import outputs, verdicts
from apps.agents.definitions import definition_in
from apps.agents.file_parts import FileParts
from apps.agents.pins import CLIENT
from apps.agents.transcript import Transcript, model_key, tool_key
from apps.core.errors import Invalid
from apps.ledger.models import Run, Step
from apps.ledger.outcomes import outcome_of, with_left_out
from apps.ledger.statuses import Status
from apps.ledger.storage.content import Contents, fingerprint
from apps.ledger.storage.run_files import ATTACHMENTS
from apps.llm.upstream import answer_schemas

Request = dict[str, Any]


def verify_key(turn: int) -> str:
    return f"turn-{turn}/verify"


def try_key(key: str, tries: int) -> str:
    return f"{key}/shorter-{tries}" if tries else key


class Prompter:
    """Builds one run's requests from its transcript so far."""

    def __init__(self, run: Run, pinned: dict[str, Any]) -> None:
        assert run.version is not None
        self.agent = definition_in(run.version.spec)
        self._run_id, self.files = run.id, FileParts()
        # A child did not ask for its parent's files, so one that it cannot take becomes a note.
        self._attached, self._is_root = pinned.get(ATTACHMENTS, []), not run.depth
        self.brought = pinned.get(CLIENT, {})
        self.offered = {tool["name"]: tool for tool in pinned["tools"]}
        # A caller's tool never takes the place of the agent's own.
        self.offered |= {
            tool["name"]: tool for tool in self.brought.get("tools", []) if tool["name"] not in self.offered
        }
        self.transcript = Transcript(outputs.instructions_of(self.agent, has_tools=bool(self.offered)))
        self.settings = {
            name: self.agent[name]
            for name in ("temperature", "reasoning_effort")
            if self.agent[name] is not None
        }

    def begin(self, text: str) -> None:
        self.transcript.begin_run(
            text,
            self.brought.get("earlier", []),
            self.brought.get("context", ""),
            run_id=self._run_id,
            attached=self._attached,
            are_required=self._is_root,
        )

    def request(self) -> Request:
        functions = [
            {part: tool[part] for part in ("name", "description", "parameters")}
            for tool in self.offered.values()
        ]
        offer = (
            {"tools": [{"type": "function", "function": function} for function in functions]}
            if functions
            else {}
        )
        shape = {answer_schemas.FIELD: self.agent["output_schema"]} if self.agent["output_schema"] else {}
        return {"messages": self.files.filled(self.transcript.messages), **offer, **shape, **self.settings}

    def request_to_verify(self, answer: str) -> Request:
        return {
            "messages": self.files.filled(verdicts.question(self.transcript.messages, answer)),
            **self.settings,
        }


def request_of(run: Run, step: Step, pinned: dict[str, Any]) -> Request | None:
    """Builds a model step's request again, as the gates were given it.

    None unless the result has the step's own hash, as when an earlier turn has been erased.
    """
    wanted = step.key.split("/fallback-")[0]
    request = next((one for key, one in _Rebuilder(run, pinned).requests() if key == wanted), None)
    return request if fingerprint(run, [step.target, request]) == step.request_hash else None


class _Rebuilder:
    """Follows the loop through a run's recorded steps."""

    def __init__(self, run: Run, pinned: dict[str, Any]) -> None:
        self._contents, self._steps = Contents([run]), {step.key: step for step in run.steps.all()}
        self._answers = {
            key.split("/fallback-")[0]: step
            for key, step in self._steps.items()
            if step.status == Status.SUCCEEDED
        }
        self._prompter = Prompter(run, pinned)
        self._prompter.transcript.add_history(pinned["history"])
        self._prompter.begin(self._contents.value(run.id, run.input_digest))

    def requests(self) -> Iterator[tuple[str, Request]]:
        transcript = self._prompter.transcript
        for turn in count(1):
            for key in self._tries(model_key(turn)):
                yield key, self._prompter.request()
            if (answer := self._result_of(key)) is None:
                return
            if calls := answer["tool_calls"]:
                steps = [self._steps.get(tool_key(turn, number)) for number, _ in enumerate(calls, 1)]
                if len(ended := [step for step in steps if step and step.has_ended]) < len(steps):
                    return
                transcript.add_turn(
                    answer, [with_left_out(outcome_of(step, self._contents), step) for step in ended]
                )
                continue
            if isinstance(miss := outputs.read(self._prompter.agent, answer["text"]), Invalid):
                transcript.add_turn(answer)
                transcript.add_user(outputs.correction_for(miss))
                continue
            for key in self._tries(verify_key(turn)):
                yield key, self._prompter.request_to_verify(answer["text"])
            if not (reply := self._result_of(key)) or not (objection := verdicts.objection_in(reply["text"])):
                return
            transcript.add_turn(answer)
            transcript.add_user(objection)

    def _tries(self, key: str) -> Iterator[str]:
        self._prompter.files.open_as_stored(self._prompter.transcript.messages)
        yield key
        for tries in count(1):
            if try_key(key, tries) not in self._steps:
                return
            self._prompter.transcript.shorten()
            yield try_key(key, tries)

    def _result_of(self, key: str) -> Any:
        return outcome_of(step, self._contents).result if (step := self._answers.get(key)) else None
