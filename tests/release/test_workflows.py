"""What can be known of GitHub's workflows without GitHub."""

import re
import subprocess

import pytest
import yaml

from tests.release.repositories import ROOT, workflow
from tests.support import programs

NAMES = sorted(path.name for path in (ROOT / ".github/workflows").iterdir())
JOBS = {f"{name} {key}": job for name in NAMES for key, job in workflow(name)["jobs"].items()}
STEPS = [
    step
    for holder in (
        *JOBS.values(),
        *(yaml.safe_load(path.read_bytes())["runs"] for path in ROOT.glob(".github/actions/*/action.yml")),
    )
    for step in holder.get("steps", ())
]
RELEASE = workflow("release.yml")["jobs"]


def before(name):
    needs = RELEASE[name].get("needs", [])
    return {one for need in ([needs] if isinstance(needs, str) else needs) for one in (need, *before(need))}


@pytest.mark.release
def test_they_pass_actionlint_and_shellcheck():
    command = [programs.find("actionlint"), "-shellcheck", programs.find("shellcheck")]
    paths = [f".github/workflows/{name}" for name in NAMES]

    done = subprocess.run([*command, *paths], cwd=ROOT, capture_output=True, text=True, check=False)

    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_the_parallel_jobs_run_every_check_of_the_ci_script():
    [checks] = re.findall(r"\|\| checks=\((.*)\)", (ROOT / ".ci/run").read_text())

    assert JOBS["tests.yml tests"]["strategy"]["matrix"]["check"] == checks.split()


def test_no_script_has_text_put_into_it_and_no_failure_is_passed_over():
    assert [step["run"] for step in STEPS if "${{" in step.get("run", "")] == []
    assert [one for one in (*JOBS.values(), *STEPS) if "continue-on-error" in one] == []
    assert [name for name, job in JOBS.items() if "if" in job] == []


def test_actions_are_pinned_by_commit_and_a_checkout_keeps_no_token():
    used = {step["uses"] for step in STEPS if not step.get("uses", "./").startswith("./")}

    assert used
    assert [one for one in used if not re.search("@[0-9a-f]{40}$", one)] == []
    assert all(
        one["with"]["persist-credentials"] is False for one in STEPS if "checkout@" in one.get("uses", "")
    )


def test_only_three_jobs_may_write_and_they_check_out_no_code():
    writing = {name: job for name, job in JOBS.items() if "write" in job.get("permissions", {}).values()}

    assert all(workflow(name)["permissions"] in ({}, {"contents": "read"}) for name in NAMES)
    assert list(writing) == ["release.yml attest", "release.yml publish", "release.yml tag"]
    assert not re.search("checkout@|pip install", yaml.safe_dump(writing, width=1000))


def test_nothing_is_signed_before_every_check_and_the_image_is_tagged_last():
    called = {job["uses"].rpartition("/")[2]: name for name, job in RELEASE.items() if "uses" in job}
    pushes = [
        (name, step["run"].split()[-1])
        for name, job in RELEASE.items()
        for step in job.get("steps", ())
        if "skopeo copy" in step.get("run", "")
    ]

    assert called.keys() == set(NAMES) - {"release.yml"}
    assert before("attest") >= set(called.values())
    assert "verify" in before("publish")
    assert before("tag") == RELEASE.keys() - {"tag"}
    assert pushes == [
        ("publish", '"docker://$IMAGE@$DIGEST"'),
        ("tag", '"docker://$IMAGE:${GITHUB_REF_NAME#v}"'),
    ]
