import json
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from apps.evals import case_files
from apps.evals.judge import verdict_in
from soit_site.cli import app
from tests.support.graphs import value
from tests.support.suites import BAD, GOOD, POLICY, define

ROWS = [
    ["name", "input", "expect", "contains"],
    ["größe", 'Is "XL", or größer,\nreturnable?', "steps < 3\ncost < 1", '30 "days"'],
]
CASE = {
    "name": "größe",
    "input": ROWS[1][1],
    "expect": ["steps < 3", "cost < 1", r'output.contains("30 \"days\"")'],
}


def sheet(delimiter=",", end="\n", rows=ROWS):
    quoted = ([f'"{cell.replace(chr(34), chr(34) * 2)}"' for cell in row] for row in rows)
    return "".join(delimiter.join(row) + "\n" for row in quoted).replace("\n", end)


@pytest.mark.parametrize(
    "data",
    [
        sheet().encode(),
        sheet(end="\r\n").encode("utf-8-sig"),
        sheet(";", "\r\n").encode("cp1252"),
        sheet("\t", "\r\n").encode("utf-16"),
        sheet(end="\r").encode(),
        f"sep=;\n{sheet(';')};;;\n\n".encode(),
        sheet(
            rows=[["Our cases"], [], [" Name", "INPUT ", "Expect 1", "Contains", ""], [*ROWS[1], ""]]
        ).encode(),
        f"\r\n{json.dumps(CASE, ensure_ascii=False)}\r\n\r\n".encode("utf-8-sig"),
        json.dumps(CASE).encode("utf-16"),
        f"# Our cases\n{json.dumps(CASE)}\n// The end".encode(),
        json.dumps([CASE], indent=2).encode(),
    ],
    ids=range(11),
)
def test_a_file_as_people_save_it_gives_the_same_case(data):
    assert [case for _, case in case_files.read(data, None, [])] == [CASE]


def test_an_import_takes_all_of_a_file_or_names_each_bad_row(api):
    define(api, POLICY)
    bad = (
        "name,input,expect\n"
        'fine,"Two\nlines",true\n'
        "cel,Hi,output.contains(\n"
        "bare,Hi,'refund' in tools_called\n"
        "comma,Hello, you,true\n"
        "fine,Again,\n"
        "empty,,true\n"
        'open,"Hi,true\n'
    )

    errors = api.refused("POST", "/suites/checks/import", bad)["details"]["errors"]

    hints = ["not valid CEL", "tool:http:refund", "no column", "as row 2 is", "some text", "quote"]
    assert [error["field"] for error in errors] == [f"row {number}" for number in range(3, 9)]
    assert [hint in error["message"] for hint, error in zip(hints, errors, strict=True)] == [True] * 6
    for data, told in {
        "input,expects\nHi,true": "row 1: There is no column 'expects'. Name it expect",
        "input,answer\nHi,Ho": "No column says what is expected",
        '{"input": "Hi"}\n\n{"input": }': "line 3: Not valid JSON",
        '{"input": "Hi", "rubrik": "x"}': "line 1: rubrik: Unknown field.",
        "question,answer\nHi,Ho": "No header has an input column",
        "input\n": "no cases",
        "PK\x03\x04": "Save its sheet as CSV",
    }.items():
        assert told in api.refused("POST", "/suites/checks/import", data)["message"]
    assert api.get("/suites/checks")["cases"] == [POLICY]

    counts = [api.post("/suites/checks/import", "input,rubric,owner\nHi  there,Kind.,me") for _ in range(2)]
    assert [(one["created"], one["unchanged"]) for one in counts] == [(1, 0), (0, 1)]
    assert "'owner' was left out" in counts[0]["warnings"][0]
    assert api.get("/suites/checks")["cases"][1] == {
        "name": "Hi there",
        "input": "Hi  there",
        "rubric": "Kind.",
    }


def test_a_row_of_totals_is_not_taken_for_a_case_in_silence(api):
    define(api)

    done = api.post("/suites/checks/import", "name,input,contains\na,Hi,Hello\nTotal,1,\n")

    assert ["expect nothing of the output: row 3." in warning for warning in done["warnings"]] == [True]


def test_a_workflows_input_is_typed_by_its_schema_in_a_sheet_and_in_the_form(api):
    kinds = {"order": "string", "amount": "number", "rush": "boolean"}
    schema = {"type": "object", "properties": {name: {"type": kind} for name, kind in kinds.items()}}
    api.define({"one": value()}, input_schema=schema)
    define(api, workflow="flow")
    header = "name;Input.Order;input.amount;input.rush;input.tags\n"

    api.post("/suites/checks/import", f"{header}a;007;12,50;TRUE;[1]")

    given = {"order": "007", "amount": 12.5, "rush": True, "tags": [1]}
    assert api.get("/suites/checks")["cases"] == [{"name": "a", "input": given}]
    assert (
        "row 2: input.amount"
        in api.refused("POST", "/suites/checks/import", f"{header}a;7;1,234;;")["message"]
    )
    assert "no unit" in api.refused("POST", "/suites/checks/import", f"{header}a;7;$5;;")["message"]
    assert "two numbers" in api.refused("POST", "/suites/checks/import", f"{header}a;7;1.234;;")["message"]
    assert 'value="12.5"' in api.pages.get("/console/suites/checks/case/?name=a").text
    fields = {"name": "b", "field_0": "007", "field_1": "3", "field_2": "true", "expect": "output == 1"}
    assert api.pages.post("/console/suites/checks/case/?name=a", **fields).status_code == 302
    assert api.get("/suites/checks")["cases"] == [
        {"name": "b", "input": {**given, "amount": 3}, "expect": ["output == 1"]}
    ]


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        ("PASS It names the days.", True),
        ("**Verdict:** Pass. Good.", True),
        ("<think>FAIL?</think>\nIt names them.\nFinal verdict: PASS", True),
        ("FAIL: it would not PASS.", False),
        ("Fail - rude", False),
        ("It does not PASS.", None),
        ("PASS or FAIL, who knows.", None),
        ("PASS? No.", None),
        ("Passing it would be wrong.", None),
        ("Pass marks are not earned.", None),
        ("PASS\nOn reflection:\nFail", None),
        ("", None),
    ],
)
def test_only_a_clear_verdict_counts(reply, verdict):
    assert verdict_in(reply) is verdict


def test_soit_eval_and_apply_exit_1_on_a_regression(api, tmp_path):
    variables = {
        "SOIT_URL": api.url,
        "SOIT_API_KEY": api.with_key("write").token,
        "XDG_CONFIG_HOME": str(tmp_path),
    }
    junit, manifest = tmp_path / "out/junit.xml", tmp_path / "soit.json"

    def soit(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), env=variables, catch_exceptions=False)
        return result.exit_code, result.stdout

    define(api, POLICY, {"name": "<known> & \x1b[31m", "input": "Hi", "expect": "output == ']]>'"})
    api.patch("/agents/support", {"description": "Harmless."})
    assert soit("eval")[0] == 0
    api.patch("/agents/support", {"instructions": BAD})

    status, printed = soit("eval", "checks", "--junit", junit)

    assert (status, "1 regressed, 0 fixed." in printed, "\x1b" in printed) == (1, True, False)
    suite = ElementTree.parse(junit).find("testsuite")
    assert [suite.get(name) for name in ("name", "tests", "failures", "errors")] == ["checks", "2", "2", "0"]
    assert [failure.get("type") for failure in suite.iter("failure")] == ["regressed", "failed"]

    define(api, POLICY, gate=True)
    for instructions, expected in ((BAD, (1, "version 3, blocked")), (f"{GOOD}!", (0, "version 4"))):
        agent = {"name": "support", "model": "fast", "instructions": instructions}
        manifest.write_text(json.dumps({"soit": 1, "agents": [agent]}))
        status, printed = soit("apply", "-f", manifest)
        assert (status, printed.splitlines()[0].split("support  ")[1]) == expected
    assert "is blocked" in soit("releases", "show", api.all("/releases")[1]["id"])[1]
