"""What commands print. Text from models and tools never reaches the terminal as control codes."""

import json
import re
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


class Problem(Exception):
    """Ends the command with exit status 1. `body` is the API's error, if there was one."""

    def __init__(self, message: str, body: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.body = body or {"success": False, "code": "CLIENT_ERROR", "message": message, "details": {}}


def report(problem: Problem) -> None:
    if "--json" in sys.argv:
        print_json(problem.body)
    note(f"Error: {problem}")


def say(text: str, end: str = "\n") -> None:
    print(_UNSAFE.sub("\ufffd", text.replace("\r\n", "\n")), end=end, flush=True)


def note(text: str) -> None:
    print(_UNSAFE.sub("\ufffd", text), file=sys.stderr, flush=True)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def print_table(rows: Sequence[Sequence[Any]]) -> None:
    cells = [[" ".join(str(cell).split()) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        say("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def usd(amount: str | None) -> str:
    return "unknown" if amount is None else f"${amount}"


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
