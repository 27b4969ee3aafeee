import re

import pytest

from apps.tools import archives
from apps.tools.plugins import packages
from apps.tools.skills import files
from tests.support.api import fields_in
from tests.support.openai import calls
from tests.support.plugins import SKILL, zip_of

FOLDER = {
    "refunds/SKILL.md": SKILL,
    "refunds/notes/limits.md": "Up to 50.",
    "refunds/.env": "KEY=1",
    "refunds/logo.png": b"\x89PNG\x00\x00",
}


def told(model):
    return [one["content"] for one in model.received[-1].json["messages"] if one["role"] == "tool"]


def test_a_skill_is_listed_to_the_model_and_loaded_when_it_asks(workspace, api, model):
    assert api.post("/imports/skill", zip_of(FOLDER))["warnings"] == [
        "Left out, since hidden files may hold credentials: .env.",
        "Left out, since a skill holds only UTF-8 text: logo.png.",
    ]
    assert list(api.get("/skills/refunds")["files"]) == ["notes/limits.md"]
    workspace.publish(skills=["refunds"])
    asked = [{}, {"file": "notes/limits.md"}, {"file": "../../key"}]
    model.will(calls(*(("load_skill", {"name": "refunds", **one}) for one in asked)))

    run = api.run()

    first = str(model.received[0].json)
    assert ("refunds: How to refund." in first, "Check the order" in first) == (True, False)
    for said, result in zip(
        ["Check the order first.", "Up to 50.", "no such file"], told(model), strict=True
    ):
        assert said in result
    assert [step[1:] for step in api.steps(run)[1:3]] == [("skill:refunds", "succeeded")] * 2


def test_a_skill_that_the_version_does_not_have_is_refused(workspace, api, model):
    api.apply(
        skills=[
            {"name": name, "description": "Any.", "instructions": f"Of {name}."} for name in ("own", "other")
        ]
    )
    workspace.publish(skills=["own"])
    model.will(calls(("load_skill", {"name": "other"})))

    run = api.run()

    assert api.record(run)["steps"][1]["error"]["code"] == "NOT_IN_ALLOWLIST"
    assert "Of other." not in told(model)[0]
    assert "support" in api.refused("DELETE", "/skills/own")["message"]


@pytest.mark.parametrize(
    "saved",
    [
        SKILL.replace("\n", "\r\n").encode("utf-8-sig"),
        SKILL.encode("utf-16"),
        f"\n{SKILL}".replace("---\n", "--- \n").replace("name:", "license: MIT\nname:").encode(),
    ],
)
def test_a_file_as_people_save_it_is_the_same_skill(api, saved):
    api.post("/imports/skill", SKILL)

    assert api.post("/imports/skill", saved)["action"] == "unchanged"


@pytest.mark.parametrize(
    ("upload", "said"),
    [
        ("Check the order.", "two lines of ---"),
        ("---\nname: a\n---\nText", "description"),
        ("---\nname: 'a\n---\nText", "SKILL.md"),
        (zip_of({"README.md": "x"}), "needs this file"),
        (
            zip_of({"repo/template/SKILL.md": SKILL, "repo/skills/a/SKILL.md": SKILL}),
            "repo/skills/a, repo/template",
        ),
        (zip_of(FOLDER)[:-30], "damaged"),
        (SKILL.replace("refunds", "退款"), "Latin letters"),
        (SKILL + "word " * 200_000, "Move some"),
    ],
    ids=range(8),
)
def test_a_bad_skill_gets_a_clear_error(api, upload, said):
    assert said in api.refused("POST", "/imports/skill", upload)["message"]


@pytest.mark.parametrize(
    "written",
    ["Use when: case #12", "Use when:\n  case #12", ">-\n  Use when:\n  case #12", '"Use when: case #12"'],
)
def test_front_matter_is_read_as_its_author_meant_it(api, written):
    upload = f"---\nhint: [a] [b]\ndescription: {written}\n\nname: triage\n---\nText"

    assert api.post("/imports/skill", upload)["description"] == "Use when: case #12"


def test_a_large_side_file_and_a_long_description_cost_a_warning_and_not_the_skill(api):
    published = SKILL.replace("How to refund.", "Refunds. " * 150)
    folder = {"SKILL.md": published, "schemas/big.xsd": "x" * 240_000, "limits.md": "Up to 50."}

    added = api.post("/imports/skill", zip_of(folder))

    assert (len(added["description"]), added["files"]) == (1024, {"limits.md": "Up to 50."})
    assert added["warnings"] == [
        "Its description has 1,349 characters, and is cut to 1,024.",
        "Left out, since a file must be text of up to 200,000 characters: schemas/big.xsd.",
    ]


def test_the_page_says_what_was_left_out(api):
    page = "/admin/tools/skill/upload/"
    fields = fields_in(api.pages.get(page).text)
    fields.pop("file", None)

    shown = api.pages.http.post(page, data=fields, files={"file": zip_of(FOLDER)}, follow_redirects=True).text

    assert shown.index("Saved refunds") < shown.index("only UTF-8 text: logo.png")


def test_apply_warns_of_the_same_and_then_finds_nothing_changed(api):
    beside = {"big.xsd": "x" * 240_000, "run.py": "print()"}
    skill = {"name": "refunds", "description": "Refunds. " * 150, "instructions": "Check.", "files": beside}

    first, again = api.apply(skills=[skill]), api.apply(skills=[skill])

    for said, warning in zip(
        ["is cut", "big.xsd", "nothing runs them: run.py"], first["warnings"], strict=True
    ):
        assert warning.startswith("skills[0]: ")
        assert said in warning
    assert [change["action"] for change in again["changes"]] == ["unchanged"]
    assert list(api.get("/skills/refunds")["files"]) == ["run.py"]


def test_a_plugins_skill_is_held_to_the_same_limits():
    skill = {"skills/refunds/SKILL.md": SKILL, "skills/refunds/big.xsd": "x" * 240_000}

    package = packages.unpack(zip_of({"plugin.yaml": "plugin: 1", **skill}))

    assert package.skills["skills/refunds/SKILL.md"]["files"] == {}
    assert [one.startswith("The skill refunds: Left out") for one in package.warnings] == [True]


def read(upload):
    warnings = []
    return files.read_upload(upload.encode() if isinstance(upload, str) else upload, warnings), warnings


@pytest.mark.parametrize("top", ["", "refunds/", "repo-main/skills/refunds/", ".claude/skills/refunds/"])
@pytest.mark.parametrize("marker", ["SKILL.md", "skill.md"])
def test_a_skill_is_found_at_any_depth_and_a_desktops_litter_is_no_news(top, marker):
    litter = {f"__MACOSX/{top}._SKILL.md": b"\x00\x05", f"{top}.DS_Store": b"\x00", f"{top}Icon\r": ""}

    skill, warnings = read(zip_of({**litter, top + marker: SKILL, f"{top}cafe\u0301.md": "Menu."}))

    assert (skill["name"], skill["files"], warnings) == ("refunds", {"café.md": "Menu."}, [])


def test_a_huge_skill_keeps_its_markdown_and_counts_what_it_leaves_out():
    folder = {
        **{f"s/assets/{number}.svg": "<svg/>" for number in range(3500)},
        "s/references/deep/z.md": "Kept.",
        "s/video.mp4": b"\x00" * 20_000_000,
        "s/SKILL.md": SKILL,
        "README.md": "Of the repository.",
    }

    skill, warnings = read(zip_of(folder))

    assert (len(skill["files"]), skill["files"]["references/deep/z.md"]) == (1000, "Kept.")
    assert [warning.rpartition(": ")[2] for warning in warnings[:2]] == ["README.md.", "video.mp4."]
    assert sum(10 + int(re.search(r"([\d,]+) more", one)[1].replace(",", "")) for one in warnings[2:]) == 2501


def test_a_link_is_not_followed(tmp_path):
    (folder := tmp_path / "refunds").mkdir()
    (folder / "SKILL.md").write_text(SKILL)
    (tmp_path / "private.txt").write_text("Private.")
    (folder / "notes.md").symlink_to(tmp_path / "private.txt")

    assert files.read_skill(archives.folder_entries(folder), warnings := [])["files"] == {}
    assert warnings == ["Left out, since links and unusual paths are not followed: notes.md."]


@pytest.mark.parametrize(
    ("facts", "name", "description", "warning"),
    [
        ("name: a # short\n# A remark\ndescription: Any.", "a", "Any.", ""),
        ('name: a\ndescription: "Quoted" and then: more', "a", '"Quoted" and then: more', ""),
        (
            "name: a\ndescription: Wrapped\nby hand, at\nhttps://a.example",
            "a",
            "Wrapped by hand, at https://a.example",
            "",
        ),
        ("name: a\ndescription: >\n\tTabbed\n\tlines", "a", "Tabbed lines", ""),
        ("  Name: a\n  Description: [TODO: say]", "a", "[TODO: say]", ""),
        ("name: a\ndescription: |\n  One.\n  # Two: 'x'\n  ---\n  3", "a", "One.\n# Two: 'x'\n---\n3", ""),
        ("name: PDF Tools\ndescription: Any.", "pdf-tools", "Any.", "is named pdf-tools"),
        ("name: team:résumé\ndescription: Any.", "team-resume", "Any.", "is named team-resume"),
        ("name: 退款 v2\ndescription: Any.", "folder", "Any.", "is named folder"),
        ("description: Any.", "folder", "Any.", "after its folder"),
        ("name: a\ndescription: Any.\ndescription: More.", "a", "Any.", "a second description"),
        (
            "metadata:\n  name: b\nallowed-tools:\n- Read\nname: a\ndescription: Any.",
            "a",
            "Any.",
            "metadata, allowed-tools",
        ),
    ],
)
def test_loose_front_matter_loads(facts, name, description, warning):
    skill, warnings = read(zip_of({"folder/SKILL.md": f"<!-- A notice -->\n---\n{facts}\n---\nText"}))

    assert skill == {"name": name, "description": description, "instructions": "Text", "files": {}}
    assert [warning in one for one in warnings] == ([True] if warning else [])
    assert read(archives.zipped(files.as_files(skill))) == (skill, [])


def test_a_skill_of_front_matter_alone_loads():
    skill, [warning] = read("---\nname: a\ndescription: Be brief.\n---")

    assert (skill["instructions"], "no instructions" in warning) == ("Be brief.", True)


@pytest.mark.parametrize(
    "facts",
    [
        "{name: refunds, description: 'Für: refunds, mostly', license: MIT}",
        '# A comment\n{\n  "name": "refunds",\n  "description": "Für: refunds, mostly",\n  "license": {}\n}',
    ],
)
def test_front_matter_may_be_one_object_in_braces(api, facts):
    [warning] = api.post("/imports/skill", f"---\n{facts}\n---\nCheck the order.".encode())["warnings"]

    assert (api.get("/skills/refunds")["description"], "license" in warning) == ("Für: refunds, mostly", True)
