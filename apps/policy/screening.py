"""Applies the inbound or outbound content safety settings to a value or to streaming text. No I/O."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, NamedTuple

from apps.core.bounded import quick
from apps.core.data.documents import fenced_in, read_json
from apps.core.errors import Invalid
from apps.core.limits import MAX_NESTING
from apps.policy.detectors import DETECTORS, LONGEST_SPACED, kinds_possible_in
from apps.policy.own_patterns import OwnPattern

#: Fields that are not screened: a model's protocol needs them back unchanged, or they contain no text.
PROTOCOL_FIELDS = frozenset(
    {
        "id",
        "tool_call_id",
        "thinking",
        "thinking_blocks",
        "signature",
        "thought_signature",
        "thought_signatures",
        "provider_specific_fields",
        "embeddings",
        "embedding",
        "call_id",
        "item_id",
        "tool_use_id",
        "encrypted_content",
        "soit_state",
        "b64_json",
    }
)

#: An owner's words may be the same as a protocol's. In a model's request or answer, a lone word is taken for
#: one of the protocol's settings, names or ids, unless it is in one of these fields.
_TEXT_FIELDS = frozenset(
    {
        *("content", "text", "input", "instructions", "system", "prompt", "output", "refusal", "delta"),
        *("thinking", "reasoning", "reasoning_content", "encrypted_content", "transcript", "revised_prompt"),
        *("arguments", "partial_json", "command", "code", "query", "queries", "stdout", "stderr", "logs"),
        *("data", "title", "context", "cited_text", "filename", "url", "token", "stop", "stop_sequences"),
        *("description", "enum", "const", "default", "examples", "user", "safety_identifier"),
    }
)
_LONE_WORD = re.compile(r"[\w./:,+-]{1,256}", re.ASCII)
#: These are the protocol's even if they have spaces.
_NAMING_FIELDS = ("model", "name", "soit", "required")

#: The kind of the finding for a value that could not be screened within the bounds.
UNSCREENED = "unscreened"

#: Parsing or searching a text of this length may take some milliseconds, and the prefilter less than one.
_LONGEST_QUICK_TEXT, _LONGEST_QUICK_PREFILTER = 64 * 1024, 256 * 1024
_MOST_QUICK_ITEMS, _LONG_TEXT = 1000, 1024

_ENCODED_MEDIA = re.compile(r"data:((image|audio)/[\w.+-]+|application/pdf);base64,[\w+/=-]*", re.ASCII)

_ESCAPED_BREAK = re.compile(r"\\[nrt]")
_LAST_BREAK = re.compile(r"(?s:.*)[^!-~]")


class Action(StrEnum):
    OFF = "off"
    OBSERVE = "observe"
    REDACT = "redact"
    BLOCK = "block"


@dataclass(frozen=True)
class Screened:
    value: Any
    findings: list[dict[str, Any]]

    @property
    def blocked(self) -> list[str]:
        return [found["kind"] for found in self.findings if found["action"] == Action.BLOCK]


class Piece(NamedTuple):
    """What was found in a piece of a value, by kind, and the piece as it was redacted if that changed it."""

    counts: tuple[tuple[str, int], ...]
    redacted: Any


@dataclass(frozen=True)
class Screen:
    direction: str
    #: By kind, or by the name of one of `own`.
    actions: Mapping[str, str]
    own: tuple[OwnPattern, ...] = ()

    @property
    def held_back(self) -> int | None:
        """How many characters of a stream may be the start of a match. None if all of it may be."""
        removed = (one for one in self.own if self.actions[one.name] in (Action.REDACT, Action.BLOCK))
        lengths = [one.longest_match for one in removed]
        return None if None in lengths else max([LONGEST_SPACED, *filter(None, lengths)])

    @property
    def only_observes(self) -> bool:
        return set(self.actions.values()) <= {Action.OFF, Action.OBSERVE}

    def apply(self, value: Any, skipped: Collection[str] = (), are_arguments: bool = False) -> Screened:
        """`skipped` is for a value in a model's protocol, and `are_arguments` for a tool's arguments."""
        counts: Counter[str] = Counter()
        return Screened(self._walk(value, counts, skipped, 0, are_arguments), self._findings(counts))

    def apply_to_each(self, pieces: Sequence[tuple[Any, int]], skipped: Collection[str]) -> list[Piece]:
        """Screens the pieces of one value, each given with its depth in that value."""
        results = []
        for value, depth in pieces:
            counts: Counter[str] = Counter()
            screened = self._walk(value, counts, skipped, depth)
            is_changed = any(self.actions[kind] != Action.OBSERVE for kind in counts)
            results.append(Piece(tuple(counts.items()), screened if is_changed else None))
        return results

    def findings_in(self, pieces: Iterable[Piece]) -> list[dict[str, Any]]:
        counts: Counter[str] = Counter()
        for piece in pieces:
            for kind, count in piece.counts:
                counts[kind] += count
        return self._findings(counts)

    def split(self, text: str) -> tuple[Screened, str]:
        """Splits streaming text into a screened head, and a tail to buffer as it may begin a match."""
        if (held_back := self.held_back) is None:
            return Screened("", []), text
        if len(text) > _LONGEST_QUICK_TEXT:
            quick.require_an_evaluator()
        last_break = _LAST_BREAK.match(text, 0, max(0, len(text) - held_back))
        cut = last_break.end() if last_break else 0
        for start, end, _ in reversed(self._spans(text) if cut else []):
            cut = start if start < cut < end else cut
        counts: Counter[str] = Counter()
        return Screened(self._text(text[:cut], counts), self._findings(counts)), text[cut:]

    def unscreened(self, value: Any) -> Screened:
        """For a value that could not be screened. It passes only if nothing would have been removed."""
        action = Action.OBSERVE if self.only_observes else Action.BLOCK
        found = {"direction": self.direction, "kind": UNSCREENED, "action": action.value, "count": 1}
        return Screened(value if self.only_observes else "", [found])

    def _findings(self, counts: Counter[str]) -> list[dict[str, Any]]:
        return [
            {"direction": self.direction, "kind": kind, "action": self.actions[kind], "count": count}
            for kind, count in sorted(counts.items())
        ]

    def _walk(
        self,
        value: Any,
        counts: Counter[str],
        skipped: Collection[str],
        depth: int,
        are_arguments: bool = False,
    ) -> Any:
        if isinstance(value, list | dict):
            if len(value) > _MOST_QUICK_ITEMS:
                quick.require_an_evaluator()
            quick.seconds_left()
        if isinstance(value, list):
            return [self._walk(item, counts, skipped, depth + 1) for item in value]
        if isinstance(value, dict):
            return self._walk_fields(value, counts, skipped, depth, are_arguments)
        if isinstance(value, int) and (value >= 10**12 or (self.own and not isinstance(value, bool))):
            return value if (text := self._text(str(value), counts)) == str(value) else text
        if not isinstance(value, str):
            return value
        if len(value) > _LONGEST_QUICK_PREFILTER:
            quick.require_an_evaluator()
        # A tool's call and its result reach a model as JSON in a string, where escapes would hide things.
        if depth < 2 * MAX_NESTING and (inner := _json_in(value)) is not None:
            screened = self._walk(inner, counts, (), depth + 1, are_arguments)
            return value if screened == inner else json.dumps(screened, ensure_ascii=False)
        plain = _with_fenced_json_unescaped(value)
        return value if (screened := self._text(plain, counts)) == plain else screened

    def _walk_fields(
        self,
        value: dict[str, Any],
        counts: Counter[str],
        skipped: Collection[str],
        depth: int,
        are_arguments: bool,
    ) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        without_own = replace(self, own=()) if self.own else self
        for key, item in value.items():
            # A protocol's keys and an argument's name are no one's text, and are needed as they are.
            name = (without_own if skipped or are_arguments else self)._text(key, counts)
            # Two keys may be redacted to the same words.
            name += f" {len(fields) + 1}" if name in fields else ""
            if not skipped:
                fields[name] = self._walk(item, counts, (), depth + 1)
            elif (key in skipped and not _is_plain_text(value, key)) or _is_encoded_media(value, key):
                fields[name] = item
            elif key == "input" and str(value.get("type")).endswith("tool_use"):
                # In a tool's arguments, a key such as `id` is no part of the protocol.
                fields[name] = self._walk(item, counts, (), depth + 1, are_arguments=True)
            elif self.own and key == "metadata":
                fields[name] = self._walk(item, counts, (), depth + 1)
            else:
                screen = without_own if self.own and _is_a_setting(key, item) else self
                fields[name] = screen._walk(item, counts, skipped, depth + 1, key == "arguments")
        return fields

    def _text(self, text: str, counts: Counter[str]) -> str:
        if not (spans := self._spans(text)):
            return text
        pieces, position = [], 0
        for start, end, kind in spans:
            counts[kind] += 1
            if self.actions[kind] != Action.OBSERVE and end > position:
                pieces += [text[position:start], f"[redacted {kind}]"]
                position = end
        return "".join([*pieces, text[position:]])

    def _spans(self, text: str) -> list[tuple[int, int, str]]:
        if "\\" in text:
            # In JSON that is broken, fenced or still streaming, the n of \n would pass for part of a word.
            text = _ESCAPED_BREAK.sub("  ", text)
        if len(text) > _LONG_TEXT:
            quick.seconds_left()
        own = [(*span, one.name) for one in self.own for span in one.spans(text)]
        if not (possible := kinds_possible_in(text)):
            return sorted(own)
        if len(text) > _LONGEST_QUICK_TEXT:
            quick.require_an_evaluator()
        quick.seconds_left()
        kinds = [kind for kind in possible if self.actions.get(kind, Action.OFF) != Action.OFF]
        return sorted([*own, *((*span, kind) for kind in kinds for span in DETECTORS[kind].spans(text))])


def _is_a_setting(key: str, value: Any) -> bool:
    if key in _NAMING_FIELDS or isinstance(value, int):
        return True
    items = value if isinstance(value, list) else [value]
    return key not in _TEXT_FIELDS and all(
        isinstance(one, str) and _LONE_WORD.fullmatch(one) for one in items
    )


def _is_plain_text(parent: dict[str, Any], key: str) -> bool:
    """Whether a field that is usually signed or encrypted has plain text, as after a protocol translation."""
    if key == "thinking":
        return str(parent.get("signature")).startswith(("unsigned", "soit:"))
    return key == parent.get("type") == "encrypted_content"


def _is_encoded_media(parent: dict[str, Any], key: str) -> bool:
    """Whether the field is encoded data, which no detector can read and a chance match would corrupt."""
    if key == "data":
        return parent.get("type") in ("base64", "redacted_thinking", "reasoning.encrypted")
    return (
        key in ("url", "image_url", "file_data")
        and isinstance(parent[key], str)
        and bool(_ENCODED_MEDIA.fullmatch(parent[key]))
    )


def _with_fenced_json_unescaped(text: str) -> str:
    """A fenced answer may be decoded later, so what its escapes stand for must be screened now."""
    fenced = fenced_in(text) if "```" in text and ("\\u" in text or "\\/" in text) else None
    if fenced is None or (inner := _json_in(fenced[1])) is None:
        return text
    return f"{text[: fenced.start(1)]}\n{json.dumps(inner, ensure_ascii=False)}\n{text[fenced.end(1) :]}"


def _json_in(text: str) -> Any:
    if not text.lstrip().startswith(("{", "[")):
        return None
    if len(text) > _LONGEST_QUICK_TEXT:
        quick.require_an_evaluator()
    try:
        # A repeated key would hide its first value.
        return read_json(text, unique_keys=True)
    except Invalid:
        return None
