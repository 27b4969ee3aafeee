"""What this process has read of one scope. Each update lists its runs, and reads only what is new."""

import threading

from apps.core.data.json_writer import compact
from apps.core.limits import MIB
from apps.history import calls, requests
from apps.history.calls import AdmittedCall
from apps.history.passages import Passage, text_of_arguments, text_of_keys, text_of_result
from apps.history.scopes import Scope, in_batches
from apps.history.step_passages import PassageReader, origin_of_results
from apps.ledger.models import Run, Step, ToolCall
from apps.ledger.statuses import ENDED
from apps.ledger.storage.content import Contents
from apps.policy.past import Provenance, Unavailable

MAX_BYTES = 32 * MIB
_TOO_LARGE = f"that has grown past {MAX_BYTES // MIB} MiB. Start a new conversation"


class Record:
    def __init__(self, scope: Scope, *, with_passages: bool) -> None:
        self.scope, self.with_passages = scope, with_passages
        #: Held for an update, and while its result is copied.
        self.lock = threading.Lock()
        self._is_too_large = False
        self._start_afresh()

    def _start_afresh(self) -> None:
        #: Stands for what has been read so far.
        self.id = object()
        #: By the step's id.
        self.calls: dict[str, AdmittedCall] = {}
        self.passages: list[Passage] = []
        self.size = 0
        #: The ids of the top runs in whose trees nothing more can happen.
        self.closed: set[str] = set()
        #: The status of each call when it was last read, by its step's id.
        self._statuses: dict[str, str] = {}
        #: The ids of the runs and the ended steps whose passages have been read.
        self._read: set[str] = set()
        self._reader = PassageReader()

    def update(self) -> None:
        if self._is_too_large:
            raise Unavailable(_TOO_LARGE)
        try:
            self._update()
        except BaseException:
            # It may be half done, or have what has just been erased.
            self._start_afresh()
            raise

    def _update(self) -> None:
        tops, trees = self.scope.trees(self.closed)
        waiting = set()
        for run_ids in in_batches(sorted(trees)):
            if self.with_passages:
                self._read_passages(run_ids)
            waiting |= {trees[run_id] for run_id in self._read_calls(run_ids)}
        self._add(self._reader.of_files())
        self.closed |= {run.id for run in tops if run.status in ENDED} - waiting
        self.passages.sort(key=lambda passage: passage.at)

    def _read_calls(self, run_ids: list[str]) -> set[str]:
        """Returns the ids of the runs that have a call whose outcome is not known yet."""
        listed = list(calls.admitted_in(run_ids).values_list("step_id", "run_id", "status"))
        for step_ids in in_batches([one for one, _, status in listed if self._statuses.get(one) != status]):
            rows = list(ToolCall.objects.filter(step__in=step_ids).select_related("step", "run"))
            later = calls.outcome_records(rows)
            digests = [one for row in rows for one in (row.step.input_digest, row.step.output_digest)]
            contents = Contents(
                {row.run for row in rows}, [*digests, *(one.digest for one in later.values())]
            )
            for row in rows:
                row.step.run, record = row.run, later.get(row.id)
                self._add_call(row, calls.read_call(row, record, contents), bool(record and record.digest))
        return {run_id for step_id, run_id, _ in listed if not calls.is_final(self._statuses[step_id])}

    def _add_call(self, row: ToolCall, admitted: AdmittedCall, was_told_later: bool) -> None:
        call, is_new = admitted.call, row.step_id not in self.calls
        self.calls[row.step_id], self._statuses[row.step_id] = admitted, row.status
        self._grow(len(compact([call.args if is_new else None, call.result])))
        if self.with_passages and is_new:
            # Where no model's answer is on record, this still keeps a tool's echo from vouching for a value.
            for text in (text_of_arguments(call.args), text_of_keys(call.args)):
                self._add([Passage(text, Provenance.MODEL, row.step.created_at, row.run_id, requests.MODEL)])
        if self.with_passages and was_told_later and admitted.known_at:
            text, origin = text_of_result(call.result), origin_of_results(row.step)
            self._add([Passage(text, origin, admitted.known_at, row.run_id, call.tool)])

    def _read_passages(self, run_ids: list[str]) -> None:
        unread = Run.objects.filter(id__in=[one for one in run_ids if one not in self._read])
        runs = list(unread.select_related("version").order_by("id"))
        contents = Contents(runs, [one for run in runs for one in (run.input_digest, run.pinned_digest)])
        for run in runs:
            self._add(list(self._reader.of_run(run, contents)))
            self._read.add(run.id)
        ended = Step.objects.filter(run__in=run_ids, ended_at__isnull=False).values_list("id", flat=True)
        for step_ids in in_batches(sorted(one for one in ended if one not in self._read)):
            steps = list(Step.objects.filter(id__in=step_ids).select_related("run").order_by("id"))
            contents = Contents({step.run for step in steps}, [step.output_digest for step in steps])
            for step in steps:
                self._add(list(self._reader.of_ended_step(step, contents)))
                self._read.add(step.id)

    def _add(self, passages: list[Passage]) -> None:
        self.passages += [one for one in passages if one.text]
        answers = {answer.written_in: answer for one in passages for answer in one.earlier_answers}
        self._grow(sum(2 * len(one.text) for one in (*passages, *answers.values())))

    def _grow(self, size: int) -> None:
        self.size += size
        if self.size > MAX_BYTES:
            self._is_too_large = True
            raise Unavailable(_TOO_LARGE)
