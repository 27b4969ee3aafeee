"""Runs the tutorial's commands as they are printed, in one shell, against the demo."""

import re
import subprocess
from pathlib import Path

from tests.support.instances import PASSWORD, SOIT, Instance

ROOT = Path(__file__).parents[2]
BETWEEN = "-- the next block --"


def blocks():
    """Each block of commands, with the lines that the page says it prints."""
    found = []
    for language, text in re.findall(
        r"^```(\w*)\n(.*?)^```", (ROOT / "docs/getting-started/tutorial.md").read_text(), re.M | re.S
    ):
        if language == "sh":
            found.append((text, []))
        else:
            found[-1][1].extend(text.splitlines())
    return found


def test_the_tutorial_prints_what_it_says(tmp_path):
    (tmp_path / ".venv").symlink_to(SOIT.parents[1])
    script = f"echo '{BETWEEN}'\n".join(commands for commands, _ in blocks())
    with Instance(tmp_path, PYTHONPATH=str(ROOT), PYTHONUNBUFFERED="1") as instance:
        # As `make run` does, once it has installed.
        instance.serve("--demo", "--sample-history")
        printed = subprocess.run(
            ["bash", "-c", script],
            input=f"{PASSWORD}\n",
            env=instance.environment,
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
            check=False,
        ).stdout
        # The page ends by pointing at this button, and the samples are what a reader tries it on.
        tests = ("/providers/scripted/test", "/mcp-servers/helpdesk/test")
        assert [instance.admin().post(route)["reason"] for route in tests] == ["ok", "ok"]

    assert not re.search("Traceback|Usage:|not found", printed), printed
    for (commands, lines), output in zip(blocks(), printed.split(BETWEEN), strict=True):
        for line in lines:
            pattern = ".*".join(map(re.escape, line.split("…"))).replace(r"\ ", " +")
            assert re.search(f"^ *{pattern} *$", output, re.M), f"{commands}\n{output}"
