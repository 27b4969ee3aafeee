"""Jupyter notebooks: their prose, their code, and what it printed. Pictures are left out."""

import json
import re
from collections.abc import Iterator
from typing import Any

from apps.knowledge.parsing import markup
from apps.knowledge.parsing.blocks import Block, CutShort, Findings
from apps.knowledge.parsing.formats import text_in

_COLOURS = re.compile("\x1b\\[[0-9;]*m")


def read(data: bytes, findings: Findings) -> Iterator[Block]:
    try:
        notebook = json.loads(text_in(data, "", findings))
    except json.JSONDecodeError as error:
        cause = f"The notebook is damaged, or was cut short: line {error.lineno} is not valid JSON."
        raise CutShort(f"{cause} Correct that, or save it again.") from None
    # Before version 4, the cells were in worksheets.
    for cell in (cell for sheet in notebook.get("worksheets", [notebook]) for cell in sheet["cells"]):
        source = _text(cell.get("source") or cell.get("input"))
        if cell.get("cell_type") == "markdown":
            yield from markup.read(markup.html_of(source))
        else:
            yield Block(source)
        for output in cell.get("outputs", []):
            yield from _output(output)


def _output(output: dict[str, Any]) -> Iterator[Block]:
    forms = output.get("data", {})
    if "ename" in output:
        yield Block(_text(f"{output['ename']}: {output.get('evalue', '')}"))
    elif "text/markdown" in forms:
        yield from markup.read(markup.html_of(_text(forms["text/markdown"])))
    elif "text/html" in forms:
        yield from markup.read(_text(forms["text/html"]))
    else:
        yield Block(_text(output.get("text") or forms.get("text/plain")))


def _text(lines: str | list[str] | None) -> str:
    return _COLOURS.sub("", "".join(lines or ""))
