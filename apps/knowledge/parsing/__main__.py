"""The parser process.

Reads a line of JSON and then the file from stdin. Writes a line for each chunk, and a last line with the
outcome.
"""

import json
import os
import resource
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from typing import Any, TextIO

from apps.knowledge.parsing import encoded, media, unpacked
from apps.knowledge.parsing.blocks import Block, CutShort, Findings, Unreadable, damaged, too_large
from apps.knowledge.parsing.chunker import pieces_of
from apps.knowledge.parsing.formats import blocks_in

MAX_CHUNKS = 100_000

_EMPTY = "The document is empty: it has no text. Text in pictures is read only in a PDF."


def main() -> None:
    # Keep stdout for results only, since a library may print.
    out = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    job = json.loads(sys.stdin.buffer.readline())
    limits = {resource.RLIMIT_DATA: job["memory_bytes"], resource.RLIMIT_CPU: 2 * job["seconds"] + 1}
    for kind, most in {**limits, resource.RLIMIT_CORE: 0}.items():
        # macOS has no limit on data.
        with suppress(ValueError):
            resource.setrlimit(kind, (most, most))
    os.nice(5)
    sys.setrecursionlimit(5000)
    with out:
        print(json.dumps(_media_outcome(job, out) if "media" in job else _outcome(job, out)), file=out)


def _media_outcome(job: dict[str, Any], out: TextIO) -> dict[str, Any]:
    """Writes the result of one of `media.JOBS`, in place of the chunks."""
    try:
        print(json.dumps(media.JOBS[job["media"]](sys.stdin.buffer.read())), file=out)
    except MemoryError:
        return {"out_of_memory": True}
    except Exception as error:
        return {"error": str(damaged("file")), "cause": type(error).__name__}
    return {"chunks": 0}


def _outcome(job: dict[str, Any], out: TextIO) -> dict[str, Any]:
    """With `unpack`, the chunks of the files inside this one follow its own `chunks`.

    `whole_in` then counts them all, if they have all the text that there is.
    """
    data, findings, inner, refusals = sys.stdin.buffer.read(), Findings(), Findings(), list[Unreadable]()

    def blocks() -> Iterator[Block]:
        try:
            yield from blocks_in(data, job["name"], job["content_type"], findings)
        except Unreadable as error:
            # A scan is refused once it has been read, and the chunker still holds its last text.
            refusals.append(error)

    try:
        count = _write(blocks(), 0, out)
        if refusals and isinstance(refusals[0], CutShort) and findings.format:
            raise refusals[0]
    except Unreadable as error:
        return {"error": str(error)}
    except MemoryError:
        return {"out_of_memory": True}
    except RecursionError:
        return {"error": "The document is nested too deeply to read. Save it as a PDF."}
    except (ImportError, OSError) as error:
        return {"broke": repr(error)}
    except Exception as error:
        # Each library has errors of its own for a broken file.
        return {"error": str(damaged("document")), "cause": type(error).__name__}
    whole_in = None
    if job.get("unpack"):
        # Whatever a file inside does to its reader, this one has been read.
        with suppress(Exception):
            whole_in = _write(unpacked.blocks_inside(data, findings.format, inner), count, out)
    warnings = [*findings.warnings, *inner.warnings]
    whole = {"whole_in": whole_in, "has_encoded_data": any(encoded.WARNING in one for one in warnings)}
    if refusals or not count:
        return {"error": str(refusals[0]) if refusals else _EMPTY, **whole}
    return {**asdict(findings), "chunks": count, **(whole if job.get("unpack") else {})}


def _write(blocks: Iterator[Block], count: int, out: TextIO) -> int:
    """Writes more chunks after `count` others. Returns how many there now are."""
    for number, piece in enumerate(pieces_of(blocks)):
        if (count := count + 1) > MAX_CHUNKS:
            raise too_large(f"it has over {MAX_CHUNKS:,} chunks")
        if not number and count > 1:
            piece.text = f"\n\n{piece.text}"
        print(json.dumps(vars(piece)), file=out)
    return count


if __name__ == "__main__":
    main()
