"""A rule's condition, in CEL."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import fields
from functools import lru_cache
from itertools import pairwise
from typing import Any

from apps.core.bounded.evaluators import TooCostly
from apps.core.bounded.work import bounded
from apps.core.data import cel
from apps.core.data.expressions import problem_in
from apps.core.data.key_order import code_tokens
from apps.core.data.text import suggest
from apps.policy import evaluation, mistakes
from apps.policy.past import EarlierCall, Past, Provenance, Unavailable

FIELDS = {
    "principal": ["id", "email", "role", "groups", "api_key"],
    "run": [
        "id",
        "mode",
        "agent",
        "workflow",
        "version",
        "untrusted",
        "sandbox",
        "depth",
        "end_user",
        "metadata",
    ],
}
CALL_FIELDS = [field.name for field in fields(EarlierCall)]
#: How often a condition may ask for the provenance of values that depend on earlier answers.
_MOST_ROUNDS = 5
_TRACED_ARGUMENT = re.compile(r"\bprovenance\(args\.(\w+)\)")
_STRING_OR_COMMENT = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|//[^\n]*""")
_HISTORY_ITEM = re.compile(r"\bhistory\s*\.\s*(?:all|exists|exists_one|filter|map)\s*\(\s*(\w+)\s*,")
_COMPARED_PROVENANCE = re.compile(r"""\bprovenance\([^()]*\)\s*[=!]=\s*['"](\w*)['"]""")
_INDEXED = re.compile(r"""\b(principal|run)\s*\[\s*['"](\w+)['"]\s*\]""")
_COMPARED_TOOL = re.compile(r"""\btool\s*[=!]=\s*['"]([^'":]+)['"]""")
_FIELD = re.compile(r"(?<![\w.])(principal|run)\s*\.\s*\??(\w+)")
_NAMED = (
    r"\s*(?:\.\s*(?P<dotted>\??)\s*(?P<field>\w+)\b(?!\s*\()"
    r"""|\[\s*(?P<indexed>\??)\s*['"](?P<key>[^'"\\]*)['"]\s*\])"""
)
#: A use of one argument, or else a string or a comment, which is matched only to be passed over.
_ARGUMENT = re.compile(
    rf"""['"](?P<member>[^'"\\]*)['"]\s+in\s+args\b(?!\s*[.\[])|{_STRING_OR_COMMENT.pattern}"""
    rf"""|(?P<has>\bhas\s*\(\s*\.?)?(?<![\w)\]]\.)\bargs{_NAMED}(?P<alone>(?=\s*\)))?"""
)


def problem_with(source: str) -> str | None:
    problem = problem_in(source, evaluation.VARIABLES, evaluation.FUNCTIONS, is_a_condition=True)
    if isinstance(problem, str):
        return mistakes.explain(source, problem)
    if problem is cel.Fault.NOT_A_CONDITION:
        return "It must be true or false, such as args.amount > 100."
    # `principal` and `run` are maps, so CEL would compile a misspelt field, and the rule would deny every
    # call.
    for variable, field in _FIELD.findall(_code_of(_INDEXED.sub(r"\1.\2", source))):
        if field not in (known := FIELDS[variable]):
            return (
                f"{variable} has no field {field!r}.{suggest(field, known) or ' It has: ' + ', '.join(known)}"
            )
    return _problem_with_history(source)


def _problem_with_history(source: str) -> str | None:
    code = _code_of(source)
    for item in _HISTORY_ITEM.findall(code):
        # Another macro may use the same name for something else.
        if len(re.findall(rf"\(\s*{item}\s*,", code)) == _HISTORY_ITEM.findall(code).count(item):
            for field in set(re.findall(rf"(?<![\w.]){item}\.(\w+)", code)).difference(CALL_FIELDS):
                hint = suggest(field, CALL_FIELDS) or f" It has: {', '.join(CALL_FIELDS)}."
                return f"A call in history has no field {field!r}.{hint}"
    for word in _COMPARED_PROVENANCE.findall(source):
        if word not in list(Provenance):
            return f"provenance is never {word!r}. It is one of {', '.join(Provenance)}."
    return None


def bare_tool_names(source: str) -> list[str]:
    """Returns the plain names that a condition compares with `tool`, which is a ref and never equals them."""
    return _COMPARED_TOOL.findall(source)


@lru_cache(maxsize=4096)
def reads_arguments(source: str) -> bool:
    return re.search(r"\bargs\b", source) is not None


def arguments_named(source: str) -> dict[str, bool]:
    """The arguments that a condition names. Those that it reads without testing for them map to True."""
    uses = [(name, use) for use in _ARGUMENT.finditer(source) if (name := _name_in(use))]
    tested = {name for name, use in uses if use["member"] or (use["has"] and use["alone"] is not None)}
    read = {name for name, use in uses if not (use["dotted"] or use["indexed"])}
    return {name: name in read - tested for name, _ in uses}


def is_settled_without(source: str, lacking: Collection[str], known: Mapping[str, Any]) -> bool:
    """Whether the `known` variables settle a condition for every call that lacks these arguments."""

    def leave_open(use: re.Match[str]) -> str:
        # `run` is not given, so whatever reads it has no value yet.
        is_open = _name_in(use) and _name_in(use) not in lacking
        return re.sub(r"\bargs\b", "run", use[0]) if is_open else use[0]

    return not isinstance(_tried(_ARGUMENT.sub(leave_open, source), {**known, "args": {}}), cel.Fault)


def mismatch_in(source: str, data: Mapping[str, Any]) -> bool:
    """Whether a condition fails on this data because an operator or a function gets the wrong type."""
    return _tried(source, data) is cel.Fault.WRONG_TYPE


def _tried(source: str, data: Mapping[str, Any]) -> bool | cel.Fault | None:
    try:
        found = bounded(evaluation.truth_of, source, data, {}, is_a_check=True)
    except TooCostly:
        return cel.Fault.OTHER
    return cel.Fault.OTHER if isinstance(found, evaluation.Untraced) else found


def _name_in(use: re.Match[str]) -> str:
    return use["member"] or use["field"] or use["key"] or ""


@lru_cache(maxsize=4096)
def reads_history(source: str) -> bool:
    tokens = ["", *(token[0] for token in code_tokens(source))]
    # After an operand, a dot makes it a field's name.
    return any(
        token == "history"
        and not (
            tokens[at - 1].startswith(".")
            and re.search(r"[\w)\]]$", tokens[at - 2])
            and tokens[at - 2] != "in"
        )
        for at, token in enumerate(tokens)
    )


@lru_cache(maxsize=4096)
def reads_provenance(source: str) -> bool:
    return ("provenance", "(") in pairwise(token[0] for token in code_tokens(source))


def reads_the_past(source: str) -> bool:
    return reads_history(source) or reads_provenance(source)


def holds(source: str, values: Mapping[str, Any], past: Past | None = None) -> bool | None:
    """Evaluates a condition, or returns None if that fails.

    Raises `TooCostly`, or `Unavailable` if the answer depends on a past that cannot be read.
    """
    data, names = dict(values), _all_fields_read(source, "args")
    if names is not None and (not names or isinstance(values["args"], dict)):
        # Handing a long conversation to CEL would take far longer than the condition does.
        data["args"] = _only(names, values["args"]) if names else {}
    if "now" not in source:
        data.pop("now", None)
    if past is None or not reads_the_past(source):
        return _if_a_truth(bounded(evaluation.truth_of, source, data, {}))
    try:
        return _holds_with(past, source, data)
    except Unavailable:
        # With no `history`, it has an answer only if the rest of the condition settles it.
        if (found := _if_a_truth(bounded(evaluation.truth_of, source, data, {}))) is None:
            raise
        return found


def _holds_with(past: Past, source: str, data: dict[str, Any]) -> bool | None:
    arguments, traced = data["args"] if isinstance(data["args"], dict) else {}, dict[str, str]()
    # These are known beforehand, which saves the usual condition a round.
    wanted = {
        evaluation.key_of(arguments[name]) for name in _TRACED_ARGUMENT.findall(source) if name in arguments
    }
    if reads_history(source):
        data = {**data, "history": [_as_read_by(source, call) for call in past.calls()]}
    for _ in range(_MOST_ROUNDS):
        traced |= {key: past.provenance_of(json.loads(key)).value for key in wanted}
        if not isinstance(found := bounded(evaluation.truth_of, source, data, traced), evaluation.Untraced):
            return _if_a_truth(found)
        wanted = set(found.keys)
    return None


def _if_a_truth(found: object) -> bool | None:
    return found if isinstance(found, bool) else None


def _as_read_by(source: str, call: EarlierCall) -> dict[str, Any]:
    """Only what the condition can read of the call, since the rest may be large."""
    item: dict[str, Any] = {name: getattr(call, name) for name in _call_fields_in(source)}
    for name in item.keys() & {"args", "result"}:
        if isinstance(item[name], dict) and (inner := _all_fields_read(source, name)) is not None:
            item[name] = _only(inner, item[name])
    if "at" in item:
        item["at"] = cel.timestamp_of(call.at)
    return item


@lru_cache(maxsize=4096)
def _call_fields_in(source: str) -> list[str]:
    return [name for name in CALL_FIELDS if re.search(rf"\b{name}\b", source)]


def _only(names: Collection[str], value: dict[str, Any]) -> dict[str, Any]:
    return {name: value[name] for name in names if name in value}


@lru_cache(maxsize=4096)
def _all_fields_read(source: str, holder: str) -> frozenset[str] | None:
    """The only fields of `holder` that a condition can read, or None unless each use is `holder.name`."""
    tokens, names = [*(token[0] for token in code_tokens(source)), "", "", ""], set()
    if any(token[1:-1] == holder and token[0] in "'\"`" for token in tokens if token):
        return None
    for at in (at for at, token in enumerate(tokens) if token == holder):
        dot, name, after = tokens[at + 1 : at + 4]
        if not (dot.startswith(".") and name.isidentifier() and after != "("):
            return None
        names.add(name)
    return frozenset(names)


def _code_of(source: str) -> str:
    return _STRING_OR_COMMENT.sub('""', source)
