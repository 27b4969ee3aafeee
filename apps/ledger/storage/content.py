"""Keeps whole inputs and outputs apart from the rows, encrypted, and reads them back."""

import hashlib
import hmac
import json
import logging
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
from django.db import connection
from django.db.models import QuerySet

from apps.core.crypto import keyring, packing
from apps.core.crypto.fields import Undecrypted
from apps.core.data.canonical import canonical
from apps.core.data.json_writer import compact, write_json
from apps.core.data.redaction import redact, summarise
from apps.core.data.text import ELLIPSIS
from apps.core.db import reads
from apps.core.db.statements import CompiledQuery
from apps.core.errors import Code, SoitError
from apps.core.limits import MAX_SUMMARY_BYTES
from apps.core.loop import require_a_thread
from apps.ledger.models import Artifact, Content, Run
from apps.ledger.models.contents import INDEXED_LENGTH, START_OF_DIGEST
from apps.ledger.storage import files, outlines
from apps.ledger.turns import Turn
from apps.tenancy.models import Scoped

logger = logging.getLogger(__name__)

#: A query takes only so many parameters.
_MOST_NAMED = 10_000
#: A larger value goes to a file, which must be synced to disk. A turn's parts always stay in rows.
MAX_ROW_BYTES = 128 * 1024
#: The summary of a turn whose request is an artifact: if it repeats no answer, and if it does.
_FIRST_TURN_SUMMARY_BYTES, _LATER_TURN_SUMMARY_BYTES = 2048, 256
#: The columns of a run that `in_summaries` reads, apart from its salt.
SUMMARY_COLUMNS = ("input_digest", "input_summary", "output_digest", "output_summary")


@dataclass(frozen=True)
class Kept:
    digest: str
    summary: str
    #: Not saved yet: they belong in the commit that refers to them.
    rows: list[Scoped]


def fingerprint(run: Run, value: Any) -> str:
    """Tells whether two requests of one run are the same, whatever the order of their keys."""
    data = canonical(value) if run.fingerprint_version == 1 else compact(value, sort_keys=True)
    return hmac.new(run.salt, data, "sha256").hexdigest()


def keep(run: Run, value: Any, name: str, *, is_the_runs_own: bool = False) -> Kept:
    """With `is_the_runs_own`, the caller stores the digest and the summary on the run.

    A direct call's value then gets no row if its summary leaves nothing out.
    """
    summary = summarise(value)
    if is_the_runs_own and run.is_direct and _is_whole(summary, value):
        return Kept(_digest(run, summary.encode()), summary, [])
    data = _encode(value)
    content = _content_of(run, data)
    if len(data) > MAX_SUMMARY_BYTES:
        content.artifact = _artifact_of(run, name, len(data))
        if len(data) > MAX_ROW_BYTES and _store(content.artifact, content):
            content.ciphertext = None
            _measure(content.artifact, _encode(redact(value)))
    return Kept(content.digest, summary, _rows_of(content))


def _is_whole(summary: str, value: Any) -> bool:
    if isinstance(value, str) or summary.endswith(ELLIPSIS):
        return False
    return summary == write_json(value, ensure_ascii=False, allow_nan=False)


def in_summaries(run: Run) -> Iterator[Content]:
    """Yields unsaved rows for the values that `keep` left in the run's summaries, and that are unchanged."""
    # It may have been loaded without some columns.
    loaded = vars(run)
    for side in ("input", "output") if loaded.get("version_id") is None else ():
        digest, summary = loaded.get(f"{side}_digest"), loaded.get(f"{side}_summary")
        with suppress(SoitError):
            if digest and summary and hmac.compare_digest(_digest(run, summary.encode()), digest):
                content = Content(id=run.id, run=run, digest=digest)
                content.summary = summary
                yield content


def keep_apart(run: Run, value: Any, name: str) -> list[Scoped]:
    """Returns the rows of a value that is found by its name, and has no summary. See `run_files`."""
    data = _encode(value)
    content = _content_of(run, data)
    content.artifact = Artifact(run=run, name=name, content_type=Artifact.KEPT_FILE, size=len(data))
    if len(data) > MAX_ROW_BYTES and _store(content.artifact, content):
        content.ciphertext = None
    return _rows_of(content)


def keep_turn(run: Run, turn: Turn, name: str) -> Kept:
    """Keeps a turn's request as an outline, with those of its parts that its conversation lacks."""
    content = _content_of(run, outlines.outline_of(turn.parts))
    content.is_outline = True
    if turn.parts.size > MAX_SUMMARY_BYTES:
        content.artifact = _artifact_of(run, name, turn.parts.size)
    parts = [outlines.row_for(part, turn, run.id) for part in turn.new_parts]
    return Kept(content.digest, _summary_of(turn), [*parts, *_rows_of(content)])


def _summary_of(turn: Turn) -> str:
    """Earlier turns' summaries have the rest of the history."""
    is_first, newest = turn.repeated is None, {"newest_messages": turn.newest_messages}
    if turn.parts.size <= MAX_SUMMARY_BYTES:
        return summarise(turn.parts.request if is_first else newest)
    return summarise(newest, _FIRST_TURN_SUMMARY_BYTES if is_first else _LATER_TURN_SUMMARY_BYTES)


def save(run: Run, value: Any, name: str) -> str:
    """Stores a value at once, outside a lease owner's commit, and returns its digest."""
    kept = keep(run, value, name)
    for row in kept.rows:
        row.save(force_insert=True)
    return kept.digest


def read(run: Run, content: Content) -> Any:
    value = read_stored(run, content)
    if content.is_outline and (value := outlines.request_from(value, run.conversation_id or "")) is None:
        raise missing(run)
    return value


def read_stored(run: Run, content: Content) -> Any:
    """Like `read`, but returns an outline as it is."""
    if content.summary:
        return json.loads(content.summary)
    if content.artifact_id:
        # It is large, and may be in a file.
        require_a_thread()
    ciphertext = content.ciphertext
    if ciphertext is None and content.artifact and (ciphertext := files.load(content.artifact.path)) is None:
        raise missing(run)
    data = packing.unpack(ciphertext or b"", owner=content.id)
    if not hmac.compare_digest(_digest(run, data), content.digest):
        raise missing(run)
    return json.loads(data)


def measured(run: Run, artifact: Artifact) -> Artifact:
    """Works out the size and the hash of an artifact's download, unless they were stored."""
    if not artifact.sha256:
        with suppress(SoitError):
            _measure(artifact, download(run, artifact))
    return artifact


def download(run: Run, artifact: Artifact) -> bytes:
    if (content := Content.objects.filter(artifact=artifact).first()) is None:
        raise missing(run)
    return _encode(redact(read(run, content)))


def missing(run: Run) -> SoitError:
    if run.erased_at:
        return run.erased()
    if any(isinstance(vars(run).get(column), Undecrypted) for column in SUMMARY_COLUMNS):
        return keyring.Undecryptable()
    return SoitError(Code.SNAPSHOT_MISSING, f"Content stored for {run.id} is gone. Restore it from a backup.")


def _of(run_ids: list[str], starts: list[str] | None) -> QuerySet[Content]:
    """The runs' contents, or only those whose digests have these starts."""
    rows = Content.objects.filter(run_id__among=run_ids).select_related("artifact")
    return rows if starts is None else rows.alias(start=START_OF_DIGEST).filter(start__in=starts)


_TWO_OF_A_RUN = CompiledQuery(lambda run_id, *starts: _of([run_id], list(starts)), 3)


def _fetch(run_ids: list[str], digests: Iterable[str] | None) -> Iterable[Content]:
    wanted = list({digest[:INDEXED_LENGTH] for digest in digests or () if digest})
    if len(run_ids) == 1 and 0 < len(wanted) <= 2:
        return _TWO_OF_A_RUN.all(*run_ids, wanted[0], wanted[-1])
    return _of(run_ids, wanted if digests is not None and len(wanted) <= _MOST_NAMED else None)


def _may_lack_summaries(run: Run) -> bool:
    loaded = vars(run)
    return not (loaded.get("version_id") or loaded.get("erased_at") or all(map(loaded.get, SUMMARY_COLUMNS)))


class Contents:
    """The content of some runs, fetched at once and decrypted as it is asked for."""

    def __init__(
        self,
        runs: Iterable[Run],
        digests: Iterable[str] | None = None,
        *,
        rows: Iterable[Content] | None = None,
    ) -> None:
        """Pass `rows` if they are at hand, and nothing is fetched."""
        self._runs = {run.id: run for run in runs}
        named, may_fetch = None if digests is None else set(filter(None, digests)), rows is None
        rows = _fetch(list(self._runs), named) if rows is None else rows
        self._rows = {(row.run_id, row.digest): row for row in rows}
        self._add_summaries(self._runs.values(), named)
        # A run may have ended since it was loaded, or have been loaded without its summaries.
        if partial_ids := [run.id for run in self._runs.values() if may_fetch and _may_lack_summaries(run)]:
            again = Run.objects.filter(id__in=partial_ids).only("sealed_salt", "status", *SUMMARY_COLUMNS)
            self._add_summaries(again, named)

    def _add_summaries(self, runs: Iterable[Run], named: Collection[str] | None) -> None:
        """Reads `runs` only if some content is still wanted."""
        if named is None or not {digest for _, digest in self._rows}.issuperset(named):
            self._rows |= {(run.id, row.digest): row for run in runs for row in in_summaries(run)}

    @classmethod
    async def two_of(cls, run: Run, first: str, second: str) -> "Contents":
        """Fetches from the event loop, in a round trip that other reads share."""
        starts = first[:INDEXED_LENGTH], second[:INDEXED_LENGTH]
        return cls([run], rows=await reads.read(_TWO_OF_A_RUN, run.id, *starts))

    def row(self, run_id: str, digest: str) -> Content | None:
        return self._rows.get((run_id, digest))

    def value(self, run_id: str, digest: str) -> Any:
        if (row := self.row(run_id, digest)) is None:
            raise missing(self._runs[run_id])
        return read(self._runs[run_id], row)


def _encode(value: Any) -> bytes:
    # JSON's escapes carry NUL and lone surrogates unchanged.
    return write_json(value, separators=(",", ":"), allow_nan=False).encode()


def _digest(run: Run, data: bytes) -> str:
    return hashlib.sha256(run.salt + data).hexdigest()


def _content_of(run: Run, data: bytes) -> Content:
    content = Content(run=run, digest=_digest(run, data))
    content.ciphertext = packing.pack(data, owner=content.id)
    return content


def _artifact_of(run: Run, name: str, size: int) -> Artifact:
    return Artifact(run=run, name=f"{name.replace('/', '-')}.json", size=size)


def _rows_of(content: Content) -> list[Scoped]:
    return [content] if content.artifact is None else [content.artifact, content]


def _measure(artifact: Artifact, shown: bytes) -> None:
    artifact.size, artifact.sha256 = len(shown), hashlib.sha256(shown).hexdigest()


def _store(artifact: Artifact, content: Content) -> bool:
    """Writes the content to the artifact's file, and returns whether it could."""
    # A transaction blocks others with its locks, so inside one do not wait for a bucket that may hang.
    if connection.in_atomic_block and getattr(default_storage, "is_failing", False):
        return False
    run = artifact.run
    try:
        artifact.path = default_storage.save(
            f"{run.workspace_id}/{run.id}/{artifact.id}", ContentFile(bytes(content.ciphertext or b""))
        )
    except OSError as error:
        # Losing a call's outcome would be worse than keeping a large value in the database.
        logger.error("Artifact storage failed, so the content of %s stays in the database: %s", run.id, error)
        return False
    return True
