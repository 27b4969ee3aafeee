"""Finds the changes to a suite that could let a version pass that failed before. No I/O."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from apps.core.data.canonical import differ


def weakenings(before: Mapping[str, Any], after: Mapping[str, Any], names: Sequence[str]) -> Iterator[str]:
    """Yields each way in which the change weakens the suite, worded to follow "This would …".

    Only adding cases and expectations is sure not to weaken it. `names` are what to call the earlier cases.
    """
    if not after["gate"]:
        yield "turn its gate off"
    if (before["agent"], before["workflow"]) != (after["agent"], after["workflow"]):
        yield "point it elsewhere"
    if before["judge_model"] != after["judge_model"] and any("rubric" in case for case in before["cases"]):
        yield "change its judge"
    if after["timeout_seconds"] > before["timeout_seconds"]:
        yield "give its runs longer"
    present = {case["name"]: case for case in after["cases"]}
    for was, name in zip(before["cases"], names, strict=True):
        if (now := present.get(was["name"])) is None:
            yield f"remove the case {name}"
        elif any(
            differ(was.get(part), now.get(part)) for part in ("input", "earlier", "untrusted", "recorded")
        ):
            yield f"change what the case {name} is given"
        elif set(was.get("expect", ())) - set(now.get("expect", ())):
            yield f"drop an expectation of the case {name}"
        elif set(now.get("may_fail", ())) - set(was.get("may_fail", ())):
            yield f"let another tool fail in the case {name}"
        elif "rubric" in was and was["rubric"] != now.get("rubric"):
            yield f"change the rubric of the case {name}"
