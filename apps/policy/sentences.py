"""Conditions as sentences with blanks, which are turned into CEL and back. No I/O."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from apps.core.data.text import split_at_commas, with_commas

#: What joins a condition's sentences, by whether all or any of them must be true.
JOINS = {"all": "&&", "any": "||"}
MAX_SENTENCES = 20

_NUMBER = r"-?(?:0|[1-9][0-9]{0,17})(?:\.[0-9]{1,12})?"
_TEXT = r"""'(?:[^'\\]|\\.)*'"""
_LITERAL = rf"{_NUMBER}|{_TEXT}|true|false"
_ARGUMENT = rf"\.\w+|\[{_TEXT}\]"
_RESERVED = re.compile(
    "as|break|const|continue|else|false|for|function|if|import|in|let|loop|namespace|null|package|return|true"
    "|var|void|while"
)


class Unfinished(ValueError):
    """A blank is not filled in properly. The message says what to do."""


class Form(NamedTuple):
    """One kind of sentence. Both texts have the blanks in braces."""

    #: Its name in the menu.
    title: str
    wording: str
    cel: str

    @property
    def blanks(self) -> list[str]:
        return re.findall(r"{(\w+)}", self.wording)


COMPARISONS = {
    "more": Form("is more than", "{number}", "args{argument} > {number}"),
    "at_least": Form("is at least", "{number}", "args{argument} >= {number}"),
    "less": Form("is less than", "{number}", "args{argument} < {number}"),
    "at_most": Form("is at most", "{number}", "args{argument} <= {number}"),
    "is": Form("is", "{value}", "args{argument} == {value}"),
    "is_not": Form("is not", "{value}", "args{argument} != {value}"),
    "among": Form("is one of", "{values}", "args{argument} in {values}"),
    "not_among": Form("is none of", "{values}", "!(args{argument} in {values})"),
    "contains": Form("contains", "{text}", "args{argument}.contains({text})"),
    "lacks": Form("does not contain", "{text}", "!args{argument}.contains({text})"),
    "starts": Form("starts with", "{text}", "args{argument}.startsWith({text})"),
    "starts_not": Form("does not start with", "{text}", "!args{argument}.startsWith({text})"),
    "ends": Form("ends with", "{text}", "args{argument}.endsWith({text})"),
    "ends_not": Form("does not end with", "{text}", "!args{argument}.endsWith({text})"),
    "missing": Form("is left out", "", "!({has_argument})"),
}
COMPARE = "compare"
FORMS = {
    COMPARE: Form("An argument is…", "{argument} {comparison}", ""),
    "source": Form(
        "A value did not come from the user…",
        "{argument} did not come from {sources}",
        "!(provenance(args{argument}) in {sources})",
    ),
    "unread": Form(
        "Something was never looked up…",
        "No call to {tool} in this conversation has succeeded "
        "with {its_argument} equal to this call's {argument}",
        "!history.exists(c, c.tool == {tool} && c.status == 'succeeded' && {has_its_argument} "
        "&& c.args{its_argument} == args{argument})",
    ),
    "total": Form(
        "A total is too high…",
        "{argument} adds up to more than {number} over this conversation's calls to the same tool",
        "sum(history.filter(c, c.tool == tool && c.status != 'failed' && {had_argument})"
        # A negative amount must not make room for more.
        ".map(c, math.abs(c.args{argument})) + [args{argument}]) > {number}",
    ),
    "count": Form(
        "A tool is called too often…",
        "The same tool has already been called {count} times in this conversation",
        "size(history.filter(c, c.tool == tool)) >= {count}",
    ),
    "untrusted": Form("The agent has read untrusted text", "", "run.untrusted"),
    "writes": Form("The call changes something", "", "effect != 'read'"),
    "outsider": Form(
        "The caller is not in a group…", "The caller is not in {group}", "!({group} in principal.groups)"
    ),
}
SOURCES = {"['user', 'tool']": "the user or a trusted tool", "['user']": "the user"}


@dataclass(frozen=True)
class Sentence:
    #: A key of `FORMS`.
    kind: str
    #: As a person has filled them in. With `if_given`, a call that leaves its argument out does not count.
    blanks: Mapping[str, str]

    @property
    def form(self) -> Form:
        if self.kind != COMPARE:
            return FORMS[self.kind]
        comparison = COMPARISONS.get(self.blanks.get("comparison", ""), COMPARISONS["more"])
        return FORMS[COMPARE]._replace(
            wording=f"{FORMS[COMPARE].wording} {comparison.wording}", cel=comparison.cel
        )

    @property
    def needs_its_argument(self) -> bool:
        return "args{argument}" in self.form.cel


#: Takes an argument's name, and returns its JSON type, or "" if that is not known.
TypeOf = Callable[[str], str]


def condition_of(sentences: Sequence[Sentence], join: str, type_of: TypeOf) -> str:
    """Raises `Unfinished`."""
    return f"\n{JOINS[join]} ".join(_cel_of(sentence, type_of) for sentence in sentences)


def sentences_in(source: str, type_of: TypeOf) -> tuple[list[Sentence], str] | None:
    """Returns the sentences and their join, or None unless those would make the very same condition."""
    if (source := source.replace("\r\n", "\n").strip()) in ("", "true"):
        return [], "all"
    for join, sign in JOINS.items():
        found = [_sentence_in(line.strip()) for line in source.split(f"\n{sign} ")]
        with suppress(Unfinished):
            sentences = [sentence for sentence in found if sentence is not None]
            if condition_of(sentences, join, type_of) == source and len(sentences) <= MAX_SENTENCES:
                return sentences, join
    return None


def _cel_of(sentence: Sentence, type_of: TypeOf) -> str:
    given = {name: sentence.blanks.get(name, "").strip() for name in sentence.form.blanks}
    kind, filled = type_of(given.get("argument", "")), {}
    for name, text in given.items():
        if not text and name != "comparison":
            raise Unfinished(_ASKS[name])
        filled[name] = _written(name, text, kind)
    for blank, holder, name in (
        ("has_argument", "args", "argument"),
        ("had_argument", "c.args", "argument"),
        ("has_its_argument", "c.args", "its_argument"),
    ):
        if name in given:
            is_dotted = filled[name].startswith(".")
            filled[blank] = (
                f"has({holder}{filled[name]})" if is_dotted else f"{_quoted(given[name])} in {holder}"
            )
    cel = sentence.form.cel.format_map(filled)
    is_guarded = sentence.blanks.get("if_given") and sentence.needs_its_argument
    return f"({filled['has_argument']} && {cel})" if is_guarded else cel


_ASKS = {
    "argument": "Choose an argument.",
    "its_argument": "Choose the earlier call's argument.",
    "tool": "Choose the tool that must have been called.",
    "group": "Choose a group.",
    "sources": "Choose where the value may come from.",
    "number": "Fill in the number.",
    "count": "Fill in how many times, as a whole number.",
    "value": "Fill in the value.",
    "values": "Fill in the values, with commas between them.",
    "text": "Fill in the text.",
}


def _written(blank: str, text: str, kind: str) -> str:
    match blank:
        case "argument" | "its_argument":
            is_a_name = re.fullmatch(r"[A-Za-z_]\w*", text, re.ASCII) and not _RESERVED.fullmatch(text)
            return f".{text}" if is_a_name else f"[{_quoted(text)}]"
        case "number":
            return _literal(text, "number")
        case "count":
            if not re.fullmatch(_READ_AS[blank], text):
                raise Unfinished(_ASKS[blank])
            return text
        case "value":
            return _literal(text, kind)
        case "values":
            return f"[{', '.join(_literal(item, kind) for item in split_at_commas(text))}]"
        case "sources" if text not in SOURCES:
            raise Unfinished(_ASKS[blank])
    return text if blank == "sources" else _quoted(text)


def _literal(text: str, kind: str) -> str:
    if kind in ("number", "integer") and not re.fullmatch(_NUMBER, text):
        raise Unfinished(f"{text[:40]!r} is not a plain number. Write it like 1500 or 12.50.")
    if kind == "boolean" and text not in ("true", "false"):
        raise Unfinished("That argument is true or false. Write one of those.")
    is_bare = kind != "string" and re.fullmatch(f"{_NUMBER}|true|false", text)
    return text if is_bare else _quoted(text)


def _quoted(text: str) -> str:
    return "'" + re.sub(r"(['\\])", r"\\\1", " ".join(text.splitlines())) + "'"


def _unquoted(literal: str) -> str:
    if not literal.startswith("'"):
        return literal
    return re.sub(r"\\(.)", r"\1", literal[1:-1])


_READ_AS = {
    "argument": _ARGUMENT,
    "its_argument": _ARGUMENT,
    "number": _NUMBER,
    "count": "0|[1-9][0-9]{0,3}",
    "value": _LITERAL,
    "values": rf"\[(?:{_LITERAL})(?:, (?:{_LITERAL}))*\]",
    "sources": "|".join(map(re.escape, SOURCES)),
}
_HAS = rf"has\((?:c\.)?args\.\w+\)|{_TEXT} in (?:c\.)?args"


def _sentence_in(source: str) -> Sentence | None:
    """A guess, which `sentences_in` checks."""
    guarded = re.fullmatch(rf"\((?:{_HAS}) && (.*)\)", source)
    for sentence in _every_form():
        if found := re.fullmatch(_pattern_of(sentence.form.cel), guarded[1] if guarded else source):
            blanks = {name: _read(name, text) for name, text in found.groupdict().items()}
            blanks = {"argument": blanks.pop("has_argument", ""), **blanks}
            return Sentence(sentence.kind, {**sentence.blanks, **blanks, "if_given": "on" if guarded else ""})
    return None


def _every_form() -> Iterator[Sentence]:
    yield from (Sentence(COMPARE, {"comparison": name}) for name in COMPARISONS)
    yield from (Sentence(kind, {}) for kind in FORMS if kind != COMPARE)


def _pattern_of(cel: str) -> str:
    seen = set()

    def blank(found: re.Match[str]) -> str:
        if (name := found[1]) in seen:
            return f"(?P={name})"
        seen.add(name)
        return f"(?P<{name}>{_HAS if name.startswith('ha') else _READ_AS.get(name, _TEXT)})"

    return re.sub(r"\\{(\w+)\\}", blank, re.escape(cel))


def _read(blank: str, cel: str) -> str:
    if blank.endswith("argument"):
        quoted = re.search(_TEXT, cel)
        return _unquoted(quoted[0]) if quoted else cel.rpartition(".")[2].removesuffix(")")
    if blank == "values":
        return with_commas(map(_unquoted, re.findall(_LITERAL, cel)))
    return cel if blank == "sources" else _unquoted(cel)
