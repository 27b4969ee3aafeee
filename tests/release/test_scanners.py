"""The real scanners fail on a finding, unless an exception gives a reason."""

import re
import secrets
import shutil
import subprocess
import sys

import pytest
import yaml

from deploy.release.programs import Refused
from deploy.release.scanning import AUDITED, EXCEPTIONS, exceptions_in
from tests.release.repositories import ROOT, commit, copy_of_the_project
from tests.support import programs
from tests.support.upstream import Answer, Upstream


@pytest.mark.parametrize("name", ["dependencies.yaml", "image.yaml", "secrets.yaml"])
def test_every_exception_has_a_reason_and_names_what_it_is_for(name):
    assert [one for one in exceptions_in(ROOT / EXCEPTIONS / name) if one.keys() == {"reason"}] == []


@pytest.mark.parametrize("reason", ["", ", reason: ' '", ", reason: "])
def test_an_exception_with_no_reason_is_refused(tmp_path, reason):
    (path := tmp_path / "list.yaml").write_text(f"ignore: [{{reason: Made up.}}, {{findings: [a]{reason}}}]")

    with pytest.raises(Refused, match=r"Exception 2 in .* needs a `reason`"):
        exceptions_in(path)


@pytest.fixture
def scan(tmp_path):
    """Runs a command of the tooling in `tmp_path`, which has the project's exceptions."""
    if not (scanners := ROOT / ".cache/scanners/bin").exists():
        programs.unavailable("The scanners are not installed. Run `make scanners`.")
    shutil.copytree(ROOT / EXCEPTIONS, tmp_path / EXCEPTIONS)

    def run(name, *options):
        command = [sys.executable, "-P", "-m", "deploy.release", name, scanners, *options]
        environment = {"PYTHONPATH": str(ROOT), "HOME": str(tmp_path), "PATH": "/usr/local/bin:/usr/bin:/bin"}
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
        )
        return done.returncode, done.stdout + done.stderr

    return run


@pytest.mark.lengthy
@pytest.mark.release
def test_a_token_fails_the_scan_even_in_a_test_until_it_has_an_exception(scan, tmp_path):
    (path := tmp_path / "tests/test_it.py").parent.mkdir()
    path.write_text(f'given = "{(token := secrets.token_hex(32))}"  # pragma: allowlist secret\n')
    commit(tmp_path)

    status, said = scan("scan-secrets")
    assert (status, token in said) == (1, False)
    assert "tests/test_it.py, Hex High Entropy String" in said

    exception = {"findings": yaml.safe_load(said.partition("\n")[2]), "reason": "Made up."}
    (tmp_path / EXCEPTIONS / "secrets.yaml").write_text(yaml.safe_dump({"ignore": [exception]}))
    assert scan("scan-secrets")[0] == 0

    path.write_text(f'given = "{secrets.token_hex(32)}"\n')
    assert scan("scan-secrets")[0] == 1


@pytest.mark.lengthy
@pytest.mark.release
@pytest.mark.timeout(600)
def test_the_project_passes_its_own_scan_for_secrets(scan, tmp_path):
    commit(copy_of_the_project(tmp_path))

    status, said = scan("scan-secrets")
    assert status == 0, said


@pytest.mark.lengthy
@pytest.mark.release
def test_an_advisory_for_any_pin_fails_the_audit_until_it_has_an_exception(scan, tmp_path):
    """The advisories come from a server that the test scripts, in OSV's format."""
    pins = set()
    for name in AUDITED:
        pins |= set(re.findall(r"(?m)^(\S+)==(\S+)", shutil.copy(ROOT / name, tmp_path / name).read_text()))
    package, version = max(pin for pin in pins if pin[0] == "numpy")
    affected = [{"package": {"name": package, "ecosystem": "PyPI"}}]
    advisory = {"id": "MADE-UP-1", "aliases": ["MADE-UP-2"], "affected": affected}

    def asked(request):
        return request.json["package"]["name"], request.json["version"]

    with Upstream() as osv:
        osv.default = lambda request: Answer(
            {"vulns": [advisory]} if asked(request) == (package, version) else {}
        )
        audit = ["audit", "--vulnerability-service=osv", f"--osv-url={osv.url}"]

        status, said = scan(*audit)
        assert (status, set(map(asked, osv.received))) == (1, pins)
        assert re.search(rf"{package} +{version} +MADE-UP-1", said)

        (tmp_path / EXCEPTIONS / "dependencies.yaml").write_text(
            "ignore: [{advisories: [MADE-UP-2], reason: Made up.}]"
        )
        assert scan(*audit) == (0, f"No advisory applies to the {len(pins)} pins. Exceptions: 1.\n")

        osv.default = Answer(status=503)
        assert scan(*audit)[0] == 1
