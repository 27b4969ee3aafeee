"""Adds all of a file's cases to a suite, or none."""

from dataclasses import dataclass, field

from apps.core.bounded import work
from apps.core.data.canonical import differ
from apps.core.errors import Invalid
from apps.evals import case_files, cases
from apps.evals.definitions import MAX_CASES
from apps.evals.models import Suite
from apps.tenancy.actors import Actor


@dataclass
class Imported:
    created: int = 0
    updated: int = 0
    unchanged: int = 0
    warnings: list[str] = field(default_factory=list)


@work.atomic
def import_cases(actor: Actor, suite: Suite, data: bytes) -> Imported:
    """Imports a file's cases, replacing any of the same name. An unnamed case is named after its input."""
    suite, result = cases.locked(actor, suite), Imported()
    found = _read(suite, data, result.warnings)
    present = {case["name"]: case for case in suite.cases}
    result.created = len(found.keys() - present.keys())
    result.unchanged = sum(not differ(present.get(name), case) for name, case in found.items())
    result.updated = len(found) - result.created - result.unchanged
    cases.store(actor, suite, list((present | found).values()))
    return result


def _read(suite: Suite, data: bytes, warnings: list[str]) -> dict[str, cases.Case]:
    schema, found, places, problems = cases.schema_of(suite), {}, dict[str, str](), {}
    for count, (place, given) in enumerate(case_files.read(data, schema, warnings), 1):
        if count > MAX_CASES:
            raise Invalid({place: f"A suite has up to {MAX_CASES} cases. Split the file."})
        try:
            if isinstance(given, Invalid):
                raise given
            if isinstance(given, dict) and given.get("name") in (None, ""):
                given = {**given, "name": cases.name_for(given.get("input", ""))}
            case = cases.checked(suite, given, schema)
        except Invalid as error:
            problems[place] = error.message
            continue
        if (first := places.setdefault(case["name"], place)) != place:
            problems[place] = f"It is named {case['name']!r}, as {first} is. Give it a name of its own."
        found[case["name"]] = case
    if problems or not found:
        raise Invalid(problems or {"file": "It has no cases."})
    # A sheet's row of totals, units or remarks reads as such a case.
    bare = [places[name] for name, case in found.items() if not (case.get("expect") or case.get("rubric"))]
    if 0 < len(bare) < len(found):
        more = f", and {len(bare) - 1} more" if bare[1:] else ""
        warnings.append(
            f"Some cases expect nothing of the output: {bare[0]}{more}. Delete what is not a case."
        )
    return found
