"""The examples run as they are, and the client installs by itself."""

import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.gateway.test_authorisations import APPROVAL
from tests.gateway.test_client_calls import REFUND
from tests.support.network import eventually
from tests.support.providers import Turn

pytestmark = pytest.mark.packaging

ROOT = Path(__file__).parents[2]
CONFINED = (
    "import runpy, sys; from tests.support.network import confine_to_loopback; confine_to_loopback(); "
    "sys.argv.pop(0); runpy.run_path(sys.argv[0])"
)


@pytest.mark.parametrize("name", ["openai_agents_sdk", "langgraph_agent", "pydantic_ai_agent"])
def test_an_examples_call_is_judged_once_and_has_its_true_outcome(api, key, model, name):
    path = ROOT / "examples" / f"{name}.py"
    api.apply(rules=[APPROVAL])
    model.will(Turn("", REFUND), Turn("It is refunded."))
    environment = {"SOIT_URL": key.url, "SOIT_API_KEY": key.token}
    command = [sys.executable, "-c", CONFINED, path, "fast", "Refund order 7."]

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(
            subprocess.run, command, env=environment, cwd=ROOT, capture_output=True, text=True, timeout=120
        )
        eventually(lambda: running.done() or api.pending(), seconds=100)
        assert not running.done(), running.result().stderr
        api.decide()

    assert running.result().stdout.strip() == "It is refunded.", running.result().stderr
    [call], [conversation] = api.all("/tool-calls"), api.all("/conversations")
    assert (call["status"], call["report"]["run_id"]) == ("succeeded", None)
    assert call["report"]["result"] == "Refunded 5000.00 for order 7."
    assert (conversation["model_calls"], conversation["tool_calls"]) == (2, 1)
    first = api.all("/runs")[-1]
    assert api.record(first)["steps"][0]["decisions"]["policy"]["budgets"] == ["this task"]
    assert path.read_text().count("# SOIT") < 15


def test_the_clients_own_wheel_needs_only_httpx(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=ROOT / "soit_client", env={}, check=True, capture_output=True)

    [built] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(built) as wheel:
        names = wheel.namelist()
        metadata = wheel.read(next(name for name in names if name.endswith("METADATA"))).decode()
    own = {f"soit_client/{path.name}" for path in (ROOT / "soit_client").glob("*.py")}
    assert {name for name in names if "dist-info" not in name} == {*own, "soit_client/py.typed"}
    assert [line for line in metadata.splitlines() if "Requires-Dist" in line] == [
        "Requires-Dist: httpx<1,>=0.27"
    ]
