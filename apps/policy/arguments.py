"""Checks the arguments that a rule's condition reads against those of the calls that it covers.

A condition that cannot be worked out denies the call, so one misspelt name would deny them all.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from apps.core.data.text import suggest
from apps.ledger.models import Effect
from apps.policy import conditions
from apps.policy.models import Rule

_LISTED = 5
_MAX_COMBINED = 4
#: Values of each JSON type. CEL tells whole numbers from others, and a `number` may be either.
_SAMPLES: dict[str, list[Any]] = {
    "string": ["1"],
    "integer": [1],
    "number": [1, 1.5],
    "boolean": [True],
    "array": [[]],
    "object": [{}],
}
_TYPE_NAMES = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
}
_TYPE_NAMES |= {"array": "a list", "object": "an object"}


@dataclass(frozen=True)
class Signature:
    """The arguments of something that a rule can cover."""

    ref: str
    #: Each argument's JSON type, which is empty if it is not known.
    types: Mapping[str, str]
    #: The arguments that a call is known to be free to leave out.
    optional: Collection[str] = ()
    #: It may take other arguments than these.
    is_open: bool = False
    effect: str = Effect.READ

    @property
    def variables(self) -> dict[str, str]:
        is_model = self.ref.startswith("model:")
        model = self.ref.removeprefix("model:") if is_model else ""
        return {"tool": "" if is_model else self.ref, "model": model, "effect": str(self.effect)}


#: Each higher app that has something to call registers a function here, which lists the workspace's.
sources: list[Callable[[], Iterable[Signature]]] = []


def problem_with(rule: Rule, among: Iterable[Signature] | None = None) -> str:
    """Says which calls the rule would deny only because its condition does not fit their arguments."""
    needed = [name for name, is_needed in conditions.arguments_named(rule.when).items() if is_needed]
    covered = _covered_by(rule, among) if needed else []
    for name in needed:
        if lacking := [one for one in covered if name in _fails_without(rule, one, _unknown(rule, one))]:
            known = sorted({other for one in lacking for other in one.types})
            hint = "" if any(name in one.types for one in covered) else suggest(name, known)
            return (
                f"This would deny calls to {_listed(lacking)}, which {_have(lacking)} no argument {name!r}."
                f"{hint or ' Choose only the tools that have it, or ' + _advice(name)}"
            )
    if misfits := [one for one in covered if _misfits(rule, one)]:
        types = [(name, misfits[0].types.get(name)) for name in needed]
        facts = ", and ".join(f"{name} is {_TYPE_NAMES[kind]}" for name, kind in types if kind in _TYPE_NAMES)
        return f"This would deny calls to {_listed(misfits)}, since it does not fit their types: {facts}."
    return ""


def warnings_for(rule: Rule) -> Iterator[str]:
    named = conditions.arguments_named(rule.when)
    covered = _covered_by(rule) if named else []
    if problem := problem_with(rule, covered):
        yield problem
        return
    for name, is_needed in named.items():
        if covered and not any(one.is_open or name in one.types for one in covered):
            known = sorted({other for one in covered for other in one.types})
            yield f"Nothing that it covers has an argument {name!r}.{suggest(name, known)}"
        elif is_needed:
            optional = [one for one in covered if name in one.optional and _fails_without(rule, one, [name])]
            if optional:
                yield (
                    f"It denies calls to {_listed(optional)} that leave out {name!r}. "
                    f"To let them through, {_advice(name)}"
                )


def warnings_about_notifying(rule: Rule) -> Iterator[str]:
    names = [name for name in rule.notify_arguments if name != Rule.EVERY_ARGUMENT]
    covered = _covered_by(rule) if names else []
    known = sorted({name for one in covered for name in one.types})
    if covered and not any(one.is_open for one in covered):
        for name in (name for name in names if name not in known):
            yield f"Nothing that it covers has an argument {name!r} to show.{suggest(name, known)}"


def _covered_by(rule: Rule, among: Iterable[Signature] | None = None) -> list[Signature]:
    found = [one for source in sources for one in source()] if among is None else among
    return [one for one in found if rule.covers(one.ref)]


def _unknown(rule: Rule, callee: Signature) -> list[str]:
    return (
        []
        if callee.is_open
        else [one for one in conditions.arguments_named(rule.when) if one not in callee.types]
    )


def _fails_without(rule: Rule, callee: Signature, names: list[str]) -> list[str]:
    """Returns `names`, unless the condition never gets as far as them in a call that lacks them."""
    return [] if not names or conditions.is_settled_without(rule.when, names, callee.variables) else names


def _misfits(rule: Rule, callee: Signature) -> bool:
    typed = [name for name in conditions.arguments_named(rule.when) if callee.types.get(name) in _SAMPLES]
    if not 0 < len(typed) <= _MAX_COMBINED:
        return False
    calls = (
        dict(zip(typed, values, strict=True))
        for values in product(*(_SAMPLES[callee.types[name]] for name in typed))
    )
    return all(conditions.mismatch_in(rule.when, {**callee.variables, "args": args}) for args in calls)


def _listed(callees: list[Signature]) -> str:
    refs = sorted(one.ref for one in callees)
    more = f" and {len(refs) - _LISTED} more" if len(refs) > _LISTED else ""
    return ", ".join(refs[:_LISTED]) + more


def _have(callees: list[Signature]) -> str:
    return "has" if len(callees) == 1 else "have"


def _advice(name: str) -> str:
    test = f"has(args.{name})" if name.isidentifier() else f"{name!r} in args"
    return f"test {test} first."
