"""`soit knowledge sync` makes a base match a folder, and removes only what it said that it would."""

import json
import os
from pathlib import Path

import pytest
from typer.testing import CliRunner

from soit_site.cli import app
from soit_site.cli.client import folders, knowledge_sync
from soit_site.cli.output import Problem
from tests.support.knowledge import Base


@pytest.fixture
def write(server, api, base, tmp_path, monkeypatch):
    """Writes files into `docs` in the current folder, from which `soit` reaches the workspace."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SOIT_URL", server)
    monkeypatch.setenv("SOIT_API_KEY", api.with_key("admin").token)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))

    def write_files(contents):
        for name, text in contents.items():
            (path := Path("docs", name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    return write_files


def soit(*arguments, expect=0):
    done = CliRunner().invoke(app, ["knowledge", *arguments])
    assert isinstance(done.exception, Problem | SystemExit | None), done.exception
    assert done.exit_code == expect, done.output
    return done.stdout if "--json" in arguments else f"{done.output}{done.exception or ''}"


def held(base):
    return {one["name"]: one for one in base.api.all(f"{base.path}/documents")}


def test_a_sync_says_what_is_gone_and_removes_it_only_with_consent(base, write):
    write({"a/read.md": "Apples.", "b/read.md": "Bananas.", "cafe\u0301.txt": "Coffee."})
    write({"~$lock.docx": "x", ".hidden.md": "x", ".git/a.md": "x"})
    soit("add", "docs")
    Path("docs/b/read.md").unlink()
    write({"a/read.md": "Apricots."})
    before = held(base)

    assert "update  a/read.md\nremove  b/read.md\n1 unchanged" in soit("sync", "docs", "--dry-run")
    assert "Give --yes to remove 1" in soit("sync", "docs", expect=1)
    assert held(base) == before

    assert "1 uploaded, 1 removed, 1 unchanged." in soit("sync", "docs/", "--yes")
    assert sorted(held(base)) == ["a/read.md", "café.txt"]
    assert base.found("apples apricots bananas") == ["Apricots."]
    assert soit("sync", str(Path("docs").absolute())) == "0 uploaded, 0 removed, 2 unchanged.\n"


def test_what_was_added_another_way_stays_and_is_not_overwritten_unasked(base, write):
    base.add("by hand.md", "Mine.")
    base.add("both.md", "Mine too.")
    write({"both.md": "The folder's."})

    assert "Give --yes to overwrite 1" in soit("sync", "docs", expect=1)
    assert "keep    by hand.md" in soit("sync", "docs", "--yes")
    Path("dosc").mkdir()
    Path("dosc/other.md").write_text("Of the wrong folder.")
    soit("sync", "dosc", "--yes")
    assert sorted(held(base)) == ["both.md", "by hand.md", "other.md"]

    done = json.loads(soit("sync", "docs", "--yes", "--remove-others", "--json"))
    assert (done["removed"], list(held(base))) == (["by hand.md", "other.md"], ["both.md"])


def test_a_prefix_bounds_what_is_removed(base, write):
    write({"a.md": "Apples."})
    soit("sync", "docs", "--prefix", "hr/")
    soit("sync", "docs", "--prefix", "it/", "--yes", "--remove-others")
    soit("sync", "docs", "--yes")

    assert sorted(held(base)) == ["a.md", "hr/a.md", "it/a.md"]


def test_metadata_and_readers_outlast_a_change_and_a_move(api, base, write):
    api.post("/groups", {"name": "hr", "members": [api.email]})
    write({"pay.md": "Pay.", "bonus.md": "Bonus."})
    soit("sync", "docs")
    for document in held(base).values():
        base.change(document, metadata={"year": 2026}, readers={"groups": ["hr"]})
    Path("docs/pay.md").unlink()
    write({"hr/Salaries.md": "Pay.", "bonus.md": "More bonus."})

    assert "hr/Salaries.md (with the metadata and readers of pay.md)" in soit("sync", "docs", "--yes")

    after = {name: (one["metadata"], one["readers"]["groups"]) for name, one in held(base).items()}
    assert after == dict.fromkeys(["bonus.md", "hr/Salaries.md"], ({"year": 2026}, ["hr"]))


def test_no_way_of_moving_a_file_opens_it_to_everyone(api, base, write):
    api.post("/groups", {"name": "hr", "members": [api.email]})
    write({"pay.md": "Old pay.", "bonus.md": "Bonus."})
    soit("sync", "docs", "--reader", "group:hr")

    Path("docs/bonus.md").unlink()
    write({"pay 2025.md": "Old pay.", "pay.md": "New pay.", "hr/bonus.md": "More bonus."})
    soit("sync", "docs", "--yes")
    soit("sync", "docs", "--yes", "--prefix", "copy/")
    Path("docs/pay.md").unlink()
    write({"salaries.md": "New pay, edited."})
    assert "everyone could read the new file salaries.md" in soit("sync", "docs", "--yes", expect=1)

    assert [one["readers"] and one["readers"]["groups"] for one in held(base).values()] == [["hr"]] * 6


def test_a_second_document_of_its_name_does_not_open_a_moved_file(workspace, api, base, write):
    api.post("/groups", {"name": "hr", "members": [api.email]})
    write({"pay.md": "Pay.", "plan.md": "Plan."})
    soit("sync", "docs", "--reader", "group:hr")
    for name in ("pay.md", "plan.md"):
        Base(workspace.member("dev")).add(name, "Notes.")

    Path("docs/pay.md").rename("docs/salaries.md")
    listed, folder = api.all(f"{base.path}/documents"), folders.read("docs", "")
    # Either of the two may be the older one.
    assert folders.compare(folder, listed[::-1]).uploads == folders.compare(folder, listed).uploads
    assert len(folders.compare(folder, listed, remove_others=True).gone) == 2
    soit("sync", "docs", "--yes")

    left = sorted((one["name"], bool(one["readers"])) for one in api.all(f"{base.path}/documents"))
    assert left == [("pay.md", False), ("plan.md", False), ("plan.md", True), ("salaries.md", True)]


def test_another_folder_of_the_same_name_does_not_empty_the_base(base, write):
    write({"a.md": "Apples.", "b.md": "Bananas.", "../other/docs/c.md": "Cherries."})
    soit("sync", "docs")

    assert "If it is another folder" in soit("sync", "other/docs", "--yes", expect=1)
    assert sorted(held(base)) == ["a.md", "b.md"]


def test_a_file_that_cannot_be_read_or_used_keeps_its_document(base, write, monkeypatch):
    write({"locked.md": "Locked.", "emptied.md": "Emptied.", "linked/a.md": "Linked.", "old.md": "Moved."})
    soit("sync", "docs")
    write({"emptied.md": ""})
    Path("docs/linked").rename("elsewhere")
    Path("docs/linked").symlink_to(Path("elsewhere").absolute())
    Path("docs/old.md").rename("docs/line\nbreak.md")
    real_open = Path.open

    def open_unless_locked(path, *arguments, **options):
        # Permissions do not bind root, as whom tests may run.
        if path.name == "locked.md":
            raise PermissionError(13, "Permission denied")
        return real_open(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", open_unless_locked)
    said = soit("sync", "docs", "--yes", expect=1)

    for words in ("locked.md: failed. It cannot be read", "link to a folder", "Kept old.md", "3 not ready"):
        assert words in said
    assert sorted(base.found("locked emptied linked moved")) == ["Emptied.", "Linked.", "Locked.", "Moved."]


def test_a_document_that_is_replaced_while_the_question_waits_is_kept(base, write, monkeypatch):
    write({"a.md": "Apples.", "b.md": "Bananas."})
    soit("sync", "docs")
    Path("docs/b.md").unlink()
    monkeypatch.setattr(knowledge_sync, "_confirm", lambda _: base.add("b.md", "Berries."))

    assert "someone has just replaced it" in soit("sync", "docs", expect=1)
    assert base.found("berries") == ["Berries."]


def test_an_empty_or_missing_folder_removes_nothing(base, write):
    write({"a.md": "Apples."})
    soit("sync", "docs")
    assert "no folder 'docs/a.md'" in soit("sync", "docs/a.md", "--yes", expect=1)
    Path("docs/a.md").rename("docs/.a.md")

    for folder, said in {"docs": "has no documents", "dosc": "no folder", "": "no folder"}.items():
        assert said in soit("sync", folder, "--yes", "--remove-others", expect=1)
    assert list(held(base)) == ["a.md"]


def test_a_subfolder_that_cannot_be_listed_stops_everything(tmp_path, monkeypatch):
    (tmp_path / "hr").mkdir()
    real_scandir = os.scandir

    def scandir_unless_locked(path):
        if path.endswith("hr"):
            raise PermissionError(13, "Permission denied", path)
        return real_scandir(path)

    with monkeypatch.context() as patch, pytest.raises(Problem, match="hr cannot be read"):  # noqa: PT012
        patch.setattr(os, "scandir", scandir_unless_locked)
        folders.read(str(tmp_path), "")


def test_two_files_that_would_share_a_name_are_refused():
    with pytest.raises(Problem, match="named café"):
        folders.require_distinct(map(folders.name_for, ["café.md", "cafe\u0301.md"]))
