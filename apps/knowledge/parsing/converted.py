"""Reads a file with anydoc, which gives many formats one model, and turns that model into blocks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import anydoc

from apps.knowledge.parsing.blocks import Block, Findings, Unreadable, damaged, flat, protected, too_large
from apps.knowledge.parsing.numbering import spelt
from apps.knowledge.parsing.tables import Cell, Merged, table

_NUMBERINGS = {
    "lower_alpha": "lowerLetter",
    "upper_alpha": "upperLetter",
    "lower_roman": "lowerRoman",
    "upper_roman": "upperRoman",
}
_LOSSES = {
    "doc": "In a DOC file, hidden text is read too, and 10^6 reads as 106. Save it as DOCX to avoid that.",
    "ppt": "In a PPT file, hidden slides are read too, and tables lose their rows. Save it as PPTX instead.",
    "xlsb": "In an XLSB file, hidden sheets, rows and columns are left out. Save it as XLSX for all rows.",
}


def read(data: bytes, findings: Findings) -> Iterator[Block]:
    """Reads the binary Office formats, which cannot be prepared for anydoc as the others are."""
    findings.warnings.append(_LOSSES[findings.format])
    return blocks_of(data, None)


def blocks_of(data: bytes, kind: "anydoc.Format | None") -> Iterator[Block]:
    try:
        # This function only ever works locally. anydoc's `to_markdown` can call a hosted service.
        document = anydoc.to_document(data, kind)
    except anydoc.EncryptedError:
        raise protected("document") from None
    except anydoc.ResourceLimitError as error:
        if "depth" in error.limit:
            raise RecursionError from None
        cure = "Split it, or save it as XLSX." if kind == "ods" else "Split it, or save it as a PDF."
        raise too_large("it has more cells or parts than can be read in this format", cure) from None
    except anydoc.UnsupportedError:
        raise Unreadable("This version of its format is not supported. Save it in a newer one.") from None
    except anydoc.ConvertError:
        raise damaged("document") from None
    yield from _blocks(document.blocks)
    if notes := [text for note in document.notes if (text := flat(_blocks(note.blocks)))]:
        yield Block("Notes", level=0)
        yield from map(Block, notes)


def _blocks(blocks: Sequence[anydoc.Block]) -> Iterator[Block]:
    for block in blocks:
        if block.table:
            # An empty block parts it from a table just before it.
            yield Block("")
            yield from _table(block.table.grid)
        elif block.list:
            yield from _items(block.list)
        elif block.blocks:
            yield from _blocks(block.blocks)
        else:
            yield Block(block.text or _words(block.content or []), level=block.level)


def _words(inlines: Sequence[anydoc.Inline]) -> str:
    return "".join(map(_word, inlines))


def _word(inline: anydoc.Inline) -> str:
    match inline.kind:
        case "line_break":
            return "\n"
        case "link":
            return _words(inline.content or [])
        case "checkbox":
            return "[x] " if inline.checked else "[ ] "
        case "image":
            return f" {inline.alt or ''} "
    return "" if inline.style and inline.style.strike else inline.text or ""


def _items(items: anydoc.List) -> Iterator[Block]:
    for number, item in enumerate(items.items, items.start):
        counted = f"{spelt(number, _NUMBERINGS.get(items.marker, ''))}."
        label = item.marker_label or ("-" if items.marker == "bullet" else counted)
        for block in _blocks(item.blocks):
            yield replace(block, text=f"{label} {block.text}") if label and block.text.strip() else block
            label = "" if block.text.strip() else label


def _table(grid: list[list[anydoc.CellSlot]]) -> Iterator[Block]:
    # A table of one cell is only a frame.
    if len(grid) == 1 and len(grid[0]) == 1 and (only := grid[0][0].cell):
        return _blocks(only.blocks)
    return table([_cell(slot.cell) for slot in row] for row in grid)


def _cell(cell: anydoc.Cell | None) -> Cell:
    return Merged(flat(_blocks(cell.blocks)), cell.row_span, cell.col_span) if cell else ""
