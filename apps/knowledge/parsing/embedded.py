"""Reads a file that lies inside another, such as a mail's attachment."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from apps.knowledge.parsing.blocks import Block, Findings, Unreadable, damaged
from apps.knowledge.parsing.formats import blocks_in

_MAX_DEPTH = 5


@dataclass
class _InnerFindings(Findings):
    depth: int = 1


def read(data: bytes, name: str, content_type: str, findings: Findings) -> Iterator[Block]:
    """Yields the file's blocks. One that cannot be read is left out, with a warning that says why."""
    inner = _InnerFindings(depth=findings.depth + 1 if isinstance(findings, _InnerFindings) else 1)
    try:
        blocks = _all_blocks(data, name, content_type, inner)
    except Unreadable as error:
        findings.warnings.append(f"The file {name[:100]!r} inside it is left out. {error}")
        return
    findings.warnings += [f"In {name[:100]!r}: {warning}" for warning in inner.warnings]
    for block in blocks:
        yield replace(block, page=None, level=None if block.level is None else block.level + 1)


def attachment(data: bytes, name: str, content_type: str, findings: Findings) -> Iterator[Block]:
    """Yields a mail's attachment as a section under the mail's subject."""
    for number, block in enumerate(read(data, name, content_type, findings)):
        if not number:
            yield Block(f"Attachment: {name}", level=0.5)
        yield block


def _all_blocks(data: bytes, name: str, content_type: str, findings: _InnerFindings) -> list[Block]:
    if findings.depth > _MAX_DEPTH:
        raise Unreadable(f"It lies inside over {_MAX_DEPTH} other files. Upload it by itself.")
    try:
        blocks = list(blocks_in(data, name, content_type, findings))
    except (Unreadable, MemoryError, ImportError):
        raise
    except Exception as error:
        # Each library has errors of its own for a broken file.
        raise damaged("file") from error
    if not any(block.text.strip() for block in blocks):
        raise Unreadable("It has no text.")
    return blocks
