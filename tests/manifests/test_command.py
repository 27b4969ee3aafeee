"""`soit apply`, and what holds for the options of every command."""

import os
import pty
import subprocess

import pytest
import typer
from typer.core import TyperGroup, TyperOption
from typer.testing import CliRunner

from soit_site.cli import app
from soit_site.cli.output import Problem
from tests.support.instances import SOIT
from tests.support.knowledge import Base

MODELS = """\
soit: 1
egress: {allow: [api.example.com]}
providers: [{name: main, kind: openai_compatible, base_url: "https://api.example.com/v1"}]
models: [{name: fast, provider: main, model: m, price: {input: 1, output: 2}}]
"""


def agent(name, more=""):
    return f"soit: 1\nagents:\n  - name: {name}\n    model: fast\n{more}"


@pytest.fixture
def files(empty, tmp_path, monkeypatch):
    """Writes files into the current folder, from which `soit` reaches the workspace."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SOIT_URL", empty.url)
    monkeypatch.setenv("SOIT_API_KEY", empty.owner.with_key("admin").token)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))

    def write(contents):
        for name, text in contents.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    write({"models.yaml": MODELS})
    return write


def soit(line, stdin=None):
    return CliRunner().invoke(app, line.split(), input=stdin, catch_exceptions=False)


def names(empty):
    return sorted(one["name"] for one in empty.owner.all("/agents"))


def test_every_file_and_folder_is_applied(empty, files):
    files(
        {
            "team/a.yaml": agent("a", "    instructions: café\n"),
            "team/more/b.json": '{"soit": 1, "agents": [{"name": "b", "model": "fast"}]}',
            "team/.draft.yaml": agent("hidden"),
            "team/README.md": "Ours.",
        }
    )

    done = soit("apply -f team -f models.yaml -f team/a.yaml -f - --prune", stdin=agent("c"))

    assert (done.exit_code, names(empty)) == (0, ["a", "b", "c"])
    assert empty.owner.get("/agents/a")["instructions"] == "café"
    assert done.stderr == "Skipped team/README.md: it is neither YAML nor JSON.\n"


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (agent("a"), "agents: 'a' is in both a.yaml and b.yaml"),
        ("soit: 1\negress: {}", "egress is in both models.yaml and b.yaml"),
        ("agents: []", "b.yaml is not a manifest"),
        ("soit: 2", "b.yaml has 'soit: 2'"),
        ("soit: 1\n\tagents:", "b.yaml: Line 2"),
        ("soit: 1\nagent: []", "b.yaml: agent: Unknown section"),
        (agent("b", "    instrucions: Hi"), "b.yaml: agents[0].instrucions: Unknown field"),
    ],
)
def test_a_mistake_names_its_file_and_no_file_is_applied(empty, files, second, message):
    files({"a.yaml": agent("a"), "b.yaml": second})

    with pytest.raises(Problem) as caught:
        soit("apply -f models.yaml -f a.yaml -f b.yaml")

    assert message in str(caught.value)
    assert empty.owner.all("/models") == []


def test_a_folder_without_manifests_or_a_missing_file_is_an_error(files):
    files({"nothing/.keep": ""})

    with pytest.raises(Problem, match="The folder nothing has no file"):
        soit("apply -f models.yaml -f nothing --prune")
    with pytest.raises(Problem, match=r"gone\.yaml cannot be read"):
        soit("apply -f models.yaml -f gone.yaml")


def test_a_dry_run_prints_each_changed_field(files):
    files({"a.yaml": agent("a", '    instructions: "One.\\nTwo."\n')})
    soit("apply -f .")
    files({"a.yaml": agent("a", '    instructions: "One.\\nThree."\n    description: Helps.\n')})

    lines = soit("apply -f . --dry-run").stdout.splitlines()

    assert {"agent a:", '  description: "" -> "Helps."', "    -Two.", "    +Three."} <= set(lines)


def test_a_script_prunes_without_being_asked_and_names_a_base_to_delete_it(empty, files):
    Base.create(empty.owner).add()
    files({"none.yaml": "soit: 1\nknowledge_bases: []"})

    kept = soit("apply -f none.yaml --prune")
    deleted = soit("apply -f none.yaml --prune --delete-knowledge handbook")

    assert (kept.exit_code, "--delete-knowledge handbook" in kept.stderr) == (0, True)
    assert deleted.stdout == "deleted  knowledge_base  handbook  with 1 document\n"
    assert soit("apply -f none.yaml --delete-knowledge handbook").exit_code == 2


def at_a_terminal(line, typed):
    keyboard, terminal = pty.openpty()
    with os.fdopen(keyboard, "r+b", buffering=0) as person, os.fdopen(terminal, "r+b", buffering=0) as device:
        person.write(typed)
        done = subprocess.run(
            [SOIT, *line.split()], stdin=device, stdout=device, stderr=device, timeout=100, check=False
        )
        os.set_blocking(keyboard, False)
        return done.returncode, person.readall().decode()


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("option", "typed", "code", "left"), [("", b"n\n", 1, ["a"]), ("", b"y\n", 0, []), ("--yes", b"", 0, [])]
)
def test_at_a_terminal_pruning_says_what_it_affects_and_asks(empty, files, option, typed, code, left):
    files({"a.yaml": agent("a"), "none.yaml": "soit: 1\nagents: []"})
    soit("apply -f models.yaml -f a.yaml")

    returned, shown = at_a_terminal(f"apply -f none.yaml --prune {option}", typed)

    assert (returned, names(empty)) == (code, left)
    assert ("agent a  with 1 version\r\nGo on?" in shown) == bool(typed)


def options_under(command, path=()):
    for option in command.params:
        if isinstance(option, TyperOption) and not (option.is_flag or option.multiple):
            yield path, option.opts
    for name, inner in command.commands.items() if isinstance(command, TyperGroup) else ():
        yield from options_under(inner, (*path, name))


def test_no_command_takes_a_single_option_twice():
    root = typer.main.get_command(app)
    lines = [[*path, names[0], "1", names[-1], "2"] for path, names in options_under(root)]
    lines += [["runs", "--workspace=a", "show", "run_1", "--workspace=b"]]

    assert len(lines) > 100
    for line in lines:
        # This only parses, so no command runs even if the check is broken.
        with pytest.raises(typer.BadParameter, match="given more than once"):
            root.make_context("soit", line)


@pytest.mark.parametrize(
    "line",
    [
        "secrets set a --host b --host c",
        "runs --json --json",
        "run a --thread --thread",
        "run a -- --thread b --thread c",
        "manage test --tag a --tag b",
    ],
)
def test_flags_lists_and_values_may_repeat(line):
    context = typer.main.get_command(app).make_context("soit", line.split())

    assert context.args == line.split()[1:]
