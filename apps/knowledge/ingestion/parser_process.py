"""Has a child process parse a document, under caps on time and memory, and stores its chunks."""

import asyncio
import hashlib
import json
import logging
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import IO, Any

from django.conf import settings

from apps.core.crypto.scratch import scratch_file
from apps.core.errors import Code, SoitError
from apps.core.limits import MIB
from apps.core.loop import in_database, in_threads
from apps.knowledge import chunks, files
from apps.knowledge.ingestion import base_runs, scrubbing
from apps.knowledge.models import Chunk, Edition, State
from apps.knowledge.parsing.chunker import Piece
from apps.ledger.journal.journal import Journal
from apps.ledger.outcomes import Outcome
from apps.ledger.storage.run_files import File
from apps.ledger.worker.shares import FairSemaphore
from apps.ports.result_files import Reading
from apps.secrets.scrubber import Scrubber

logger = logging.getLogger(__name__)

KEY = "read"

_STORED_AT_ONCE = 200
_LAST_LINE_BYTES = MIB
#: The only environment variables that the parser inherits, so that it gets no key or password.
_PASSED_ON = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "PYTHONPYCACHEPREFIX")

#: One workspace gets two, and the third is kept for others.
_parsers = FairSemaphore(3)
_pipes = ThreadPoolExecutor(3, thread_name_prefix="parser")


async def read(journal: Journal, edition: Edition, name: str, scrubber: Scrubber) -> None:
    await in_database(base_runs.begin, journal, KEY, {"sha256": edition.sha256, "size": edition.size})
    with scratch_file() as lines:
        async with _parsers.slot(journal.run):
            base_runs.raise_if_interrupted(journal)
            data = await asyncio.to_thread(files.load, edition)
            check = partial(base_runs.raise_if_interrupted, journal)
            await _parse(check, {"name": name, "content_type": edition.content_type}, data, lines)
            del data
        found = _outcome_in(lines)
        if scrubber:
            found["warnings"] = [scrubber.text(warning) for warning in found["warnings"]]
            if why := await asyncio.to_thread(scrubbing.why_only_text_is_kept, lines, found, scrubber):
                text = await asyncio.to_thread(scrubbing.scrubbed_text, lines, found["chunks"], scrubber)
                await _replace_file(journal, edition, text)
                found["warnings"].append(why)
        # An earlier worker may have stored some chunks, and split them differently.
        await in_threads(
            base_runs.WRITER, base_runs.write, journal, Chunk.objects.filter(edition=edition).delete
        )
        pieces = enumerate(scrubbing.scrubbed(lines, found["chunks"], scrubber))
        while await in_threads(base_runs.WRITER, _store_some, journal, edition, pieces):
            base_runs.raise_if_interrupted(journal)
    facts = {name: found[name] for name in ("format", "pages", "warnings")} | {"chunk_count": found["chunks"]}
    keep = partial(Edition.objects.filter(id=edition.id).update, **facts, progress=10)
    await in_database(base_runs.end, journal, KEY, Outcome(found), keep)
    vars(edition).update(facts)


async def text_of(journal: Journal, data: bytes, name: str, media_type: str) -> dict[str, Any]:
    """A file's whole `text`, with its `format`, `pages` and `warnings`. Raises if it cannot be read."""
    check = partial(base_runs.raise_if_interrupted, journal)
    with scratch_file() as lines:
        async with _parsers.slot(journal.run):
            check()
            await _parse(check, {"name": name, "content_type": media_type}, data, lines)
        return await _whole_text(lines)


async def read_result(journal: Journal, file: File) -> Reading:
    """Reads a tool's file, and the files that it has packed.

    It goes on when the run is halted or the worker stops: the answer is waiting.
    """
    about = {"name": file.name, "content_type": file.media_type, "unpack": True}
    with scratch_file() as lines:
        async with _parsers.slot(journal.run):
            await _parse(lambda: None, about, file.data, lines)
        last = _last_of(lines)
        try:
            found = await _whole_text(lines)
        except SoitError as error:
            if "whole_in" not in last:
                raise
            found = {"error": error.message, "code": error.code}
        if last["whole_in"] is None:
            return Reading(found, None, why_unread="It has files in it that cannot be read to their end.")
        is_only_its_own = last["whole_in"] == last.get("chunks")
        text = found["text"] if is_only_its_own else await _joined(lines, last["whole_in"])
    return Reading(found, text, has_encoded_data=last["has_encoded_data"])


async def _whole_text(lines: IO[bytes]) -> dict[str, Any]:
    found = _outcome_in(lines)
    text = await _joined(lines, found["chunks"])
    return {"text": text, **{name: found[name] for name in ("format", "pages", "warnings")}}


async def _joined(lines: IO[bytes], count: int) -> str:
    return (await asyncio.to_thread("".join, (one.text for one in scrubbing.pieces_in(lines, count)))).strip()


async def result_of(journal: Journal, job: str, data: bytes) -> dict[str, Any]:
    """Runs one of `parsing.media.JOBS` on a file. Raises if it cannot be read."""
    with scratch_file() as lines:
        async with _parsers.slot(journal.run):
            await _parse(partial(base_runs.raise_if_interrupted, journal), {"media": job}, data, lines)
        _outcome_in(lines)
        lines.seek(0)
        return dict(await asyncio.to_thread(lambda: json.loads(lines.readline())))


async def _replace_file(journal: Journal, edition: Edition, text: bytes) -> None:
    """Stores a text in place of the edition's file, which anyone who can read the base may download."""
    row = Edition.objects.filter(id=edition.id)
    # With no digest either file is accepted, should the worker die in between.
    await in_database(base_runs.write, journal, partial(row.update, sha256=""))
    await asyncio.to_thread(files.save, edition, text)
    facts = {"sha256": hashlib.sha256(text).hexdigest(), "size": len(text), "content_type": "text/plain"}
    if not await in_database(row.exclude(state=State.GONE).update, **facts):
        await asyncio.to_thread(files.remove, edition)
        raise base_runs.withdrawn()
    vars(edition).update(facts)


async def _parse(check: Callable[[], None], about: dict[str, Any], data: bytes, lines: IO[bytes]) -> None:
    seconds = settings.SOIT_PARSE_SECONDS
    job = {**about, "seconds": seconds, "memory_bytes": settings.SOIT_PARSE_MEMORY_MB * MIB}
    child = await asyncio.to_thread(_started)
    piping = asyncio.wrap_future(_pipes.submit(_pipe, child, [json.dumps(job).encode() + b"\n", data], lines))
    deadline = time.monotonic() + seconds
    try:
        while not (await asyncio.wait([piping], timeout=0.02))[0]:
            check()
            if time.monotonic() > deadline:
                raise _too_much(f"more than {seconds} s", "SOIT_PARSE_SECONDS")
    finally:
        child.kill()
        await asyncio.shield(piping)
    # This is how a library that is written in Rust or C++ ends when it is refused memory.
    if child.returncode == -signal.SIGABRT:
        raise _too_much_memory()


def _pipe(child: Any, given: list[bytes], lines: IO[bytes]) -> None:
    """Feeds the child, and keeps what it writes until it ends. With pipes, no plain text touches the disk."""
    with child:
        # It reads the whole file before it writes.
        with suppress(BrokenPipeError), child.stdin:
            child.stdin.writelines(given)
        shutil.copyfileobj(child.stdout, lines)


def _started() -> "subprocess.Popen[bytes]":
    environment = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "apps.knowledge.parsing"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={**environment, "ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"},
        # A signal that stops the worker gently must not look like a damaged file.
        start_new_session=True,
    )


def _last_of(lines: IO[bytes]) -> dict[str, Any]:
    lines.seek(max(0, lines.seek(0, os.SEEK_END) - _LAST_LINE_BYTES))
    try:
        return dict(json.loads(lines.read().rstrip().rpartition(b"\n")[2]))
    except ValueError:
        return {}


def _outcome_in(lines: IO[bytes]) -> dict[str, Any]:
    found = _last_of(lines)
    if "chunks" in found:
        return found
    if "out_of_memory" in found:
        raise _too_much_memory()
    if "broke" in found:
        logger.error("The parser broke: %s", found["broke"])
    message = "The parser stopped on this file, which may be damaged or need too much memory. Save it again."
    raise SoitError(Code.DOCUMENT_UNREADABLE, found.get("error", message), {"cause": found.get("cause")})


def _too_much_memory() -> SoitError:
    return _too_much(f"more than {settings.SOIT_PARSE_MEMORY_MB} MiB of memory", "SOIT_PARSE_MEMORY_MB")


def _too_much(what: str, setting: str) -> SoitError:
    message = (
        f"The document is too large: reading it takes {what}. Split it. The operator can raise {setting}."
    )
    return SoitError(Code.TOO_LARGE, message)


def _store_some(journal: Journal, edition: Edition, pieces: Iterator[tuple[int, Piece]]) -> bool:
    rows = [chunks.encrypt_chunk(edition, *numbered) for numbered in islice(pieces, _STORED_AT_ONCE)]

    def store() -> None:
        if not base_runs.is_wanted(edition):
            raise base_runs.withdrawn()
        Chunk.objects.bulk_create(rows, ignore_conflicts=True)

    if rows:
        base_runs.write(journal, store)
    return bool(rows)
