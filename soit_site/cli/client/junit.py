"""Formats suite reports as JUnit XML. No I/O."""

import re
from collections.abc import Sequence
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_TAGS = {"passed": None, "failed": "failure"}


def write(reports: Sequence[dict[str, Any]]) -> bytes:
    root = Element("testsuites", _counts([case for report in reports for case in report["cases"]]))
    for report in reports:
        suite = SubElement(root, "testsuite", name=report["suite"], timestamp=report["created_at"][:19])
        suite.attrib |= _counts(report["cases"])
        properties = SubElement(suite, "properties")
        for name in ("id", "subject", "version", "model", "baseline_version", "judge_model"):
            if report[name] is not None:
                SubElement(properties, "property", name=name, value=str(report[name]))
        suite.extend(_case(report["suite"], case) for case in report["cases"])
    indent(root)
    return _NOT_IN_XML.sub("\ufffd", tostring(root, "unicode", xml_declaration=True)).encode() + b"\n"


def faults_of(result: dict[str, Any]) -> list[str]:
    """Why a case did not pass."""
    unmet = [
        f"not met{' (model-judged)' if check['model_judged'] else ''}: {check['expectation']}"
        for check in result["checks"]
        if check["passed"] is False
    ]
    return [
        *unmet,
        *([f"{result['error']['code']}: {result['error']['message']}"] if result["error"] else []),
    ]


def _case(suite: str, case: dict[str, Any]) -> Element:
    result = case["candidate"]
    element = Element("testcase", classname=suite, name=case["name"], time=_seconds([case]))
    if tag := _TAGS.get(result["status"], "error"):
        faults = faults_of(result) or ["It has no verdict."]
        kind = "regressed" if case["change"] == "regressed" else result["status"]
        SubElement(element, tag, message=faults[0], type=kind).text = "\n".join(faults)
    return element


def _counts(cases: Sequence[dict[str, Any]]) -> dict[str, str]:
    tags = [_TAGS.get(case["candidate"]["status"], "error") for case in cases]
    counts = {"tests": len(tags), "failures": tags.count("failure"), "errors": tags.count("error")}
    return {**{name: str(count) for name, count in counts.items()}, "time": _seconds(cases)}


def _seconds(cases: Sequence[dict[str, Any]]) -> str:
    return f"{sum(case['candidate']['latency_ms'] or 0 for case in cases) / 1000:.3f}"
