import pytest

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
        "logo.png is not text, so it is left out."
    ]
    assert list(api.get("/skills/refunds")["files"]) == ["notes/limits.md"]
    workspace.publish(skills=["refunds"])
    files = [{}, {"file": "notes/limits.md"}, {"file": "../../key"}]
    model.will(calls(*(("load_skill", {"name": "refunds", **one}) for one in files)))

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
    ],
    ids=range(4),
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
