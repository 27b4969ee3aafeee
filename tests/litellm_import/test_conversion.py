"""What each of LiteLLM's settings becomes, and that the rest are reported."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.litellm_import.conftest import SAMPLES, entry


def test_pools_prices_fallbacks_aliases_and_limits_are_carried(imported):
    done = imported(SAMPLES / "team.yaml")

    price = {"input": "0.2", "output": "0.6"}
    assert done.models["team-fast"] == {
        "name": "team-fast",
        "deployments": [
            {"provider": "hosted-vllm", "model": "acme/small-8b", "price": price, "weight": 600},
            {"provider": "compatible", "model": "acme/small-8b", "price": price, "weight": 200},
        ],
        "aliases": ["team/fast", "default"],
        "fallbacks": ["llama", "anthropic-claude-haiku-4-5"],
        "timeout_seconds": 90,
        "max_attempts": 2,
    }
    assert done.models["gpt-4o"] == {
        **{"name": "gpt-4o", "provider": "openai", "model": "gpt-4o", "aliases": ["GPT-4o"]},
        **{"timeout_seconds": 20, "max_attempts": 2, "context_tokens": 64000, "max_output_tokens": 4000},
    }
    assert done.models["anthropic-claude-haiku-4-5"]["model"] == "claude-haiku-4-5"
    assert [done.models[name].get("fallbacks") for name in ("laptop", "vectors")] == [["gpt-4o"], None]
    assert done.manifest["limits"] == [
        {
            "name": "team-fast",
            "models": ["team-fast"],
            "per_minute": 800,
            "tokens_per_minute": 150_000,
            "at_once": 16,
        },
        {"name": "key-at-once", "models": ["*"], "per": "key", "at_once": 4},
    ]
    assert done.manifest["budgets"] == [{"name": "workspace", "amount": "250.5", "period": "month"}]
    assert done.manifest["egress"]["allow_private"] == [
        "127.0.0.1:8001",
        "gpu-1.internal:8000",
        "localhost:11434",
    ]
    assert done.providers["compatible"]["base_url"] == "http://127.0.0.1:8001/v1"
    assert done.providers["ollama"]["base_url"] == "http://localhost:11434/v1"
    assert done.providers["groq"]["headers"] == {
        "X-Title": "Acme desk",
        "X-Stage": "prod",
        "Helicone-Auth": {"secret_id": "helicone"},
    }


def test_exactly_the_settings_that_are_left_out_are_reported(imported):
    assert imported(SAMPLES / "team.yaml").paths() == {
        "x-gpu",
        "model_list[2].litellm_params.temperature",
        "model_list[7]",
        "router_settings.routing_strategy",
        "router_settings.model_group_alias.GPT-4o.hidden",
        "router_settings.fallbacks[0].team/fast[2]",
        "router_settings.fallbacks[0].team/fast[3]",
        "litellm_settings.num_retries",
        "litellm_settings.success_callback",
        "general_settings.master_key",
    }


def test_what_soit_would_refuse_is_adjusted_or_reported(imported):
    done = imported(SAMPLES / "awkward.yaml")

    assert done.paths() == {
        *(f"model_list[{index}]" for index in (5, 9, 11, 12, 13, 15, 17, 19)),
        "model_list[1].litellm_params.input_cost_per_token",
        "model_list[6].litellm_params.rpm",
        "model_list[14].model_info.base_model",
        *(f"model_list[18].litellm_params.extra_headers.{name}" for name in ("Host", "<key 3>")),
        *(f"router_settings.model_group_alias.{name}" for name in ("twice", "<key 2>", "anything")),
        *(f"router_settings.fallbacks{end}" for end in ("[0].art[0]", "[1].busy[0]", "[1].busy[1]")),
        *("litellm_settings.max_budget", "litellm_settings.budget_duration"),
    }
    adjusted = ("model_name", "litellm_params.timeout", "litellm_params.num_retries")
    assert done.paths("Check") >= {f"model_list[0].{name}" for name in adjusted}
    assert (done.models["Fast-one"]["model"], done.models["Fast-one-2"]["max_attempts"]) == ("grok-4", 10)
    assert [[one["weight"] for one in done.models[name]["deployments"]] for name in ("twice", "busy")] == [
        [2, 2],
        [20_000, 1],
    ]


def test_each_cloud_gets_its_sign_in_and_its_secret_every_host(imported):
    done = imported(SAMPLES / "clouds.yaml", ACME_REGION="eu-west-1")

    assert done.paths() == set()
    assert done.providers["bedrock"]["auth"] == {
        "access_key_id": "AKIAIOSFODNN7EXAMPLE",
        "role_arn": "arn:aws:iam::123456789012:role/writer",
        "external_id": "acme-42",
    }
    assert done.secrets == {
        "acme-aws-secret": [
            f"{service}.eu-west-1.amazonaws.com" for service in ("bedrock-runtime", "bedrock", "sts")
        ],
        "vertex-key": ["europe-west1-aiplatform.googleapis.com", "oauth2.googleapis.com"],
        "aws-bearer-token-bedrock": [
            "bedrock-runtime.us-east-1.amazonaws.com",
            "bedrock.us-east-1.amazonaws.com",
        ],
        "azure-sweden-key": ["acme-se.openai.azure.com"],
        "entra-secret": ["acme-fr.openai.azure.com", "login.microsoftonline.com"],
    }
    assert [
        (one["base_url"], one.get("api_version")) for one in done.providers.values() if one["kind"] == "azure"
    ] == [
        ("https://acme-se.openai.azure.com", "2024-10-21"),
        ("https://acme-fr.openai.azure.com/openai/v1", None),
        ("https://acme-se.openai.azure.com", "2024-06-01"),
    ]
    assert [(one["base_model"], one["weight"]) for one in done.models["office"]["deployments"]] == [
        ("gpt-4o", 1),
        ("gpt-4o", 0),
    ]
    assert done.models["search"]["model"] == "vectors"
    assert ("machine_identity" in done.report, "machine_identity" in done.text) == (True, False)


@pytest.mark.parametrize("name", ["r\u00e9sum\u00e9", "re\u0301sume\u0301"])
def test_a_name_loses_its_accents_however_they_are_encoded(imported, name):
    done = imported({"model_list": [entry(name)]})

    assert list(done.models) == ["resume"]
    assert "Send resume." in done.report


def test_a_new_setting_is_reported_wherever_it_is(imported):
    new = {"novelty": 1}
    done = imported(
        {
            "model_list": [{**entry(litellm_credential_name="c", **new), "model_info": {**new}, **new}],
            "credential_list": [{"credential_name": "c", "credential_values": {**new}, **new}],
            "router_settings": {"default_litellm_params": {**new}, **new},
            **{name: {**new} for name in ("litellm_settings", "general_settings", "environment_variables")},
            **new,
        }
    )

    assert len(done.paths()) == 11
    assert {path.rpartition(".")[2] for path in done.paths()} == {"novelty"}


def test_a_variable_comes_from_the_file_and_then_from_the_shell(imported):
    model = entry(
        model="vertex_ai/m", vertex_project="os.environ/PROJECT", rpm="os.environ/RPM", tpm="os.environ/TPM"
    )
    configuration = {"model_list": [model], "environment_variables": {"PROJECT": "from-file"}}

    done = imported(configuration, PROJECT="from-shell", RPM="30", VERTEXAI_LOCATION="asia-east1")

    assert (done.providers["vertex"]["project"], done.providers["vertex"]["region"]) == (
        "from-file",
        "asia-east1",
    )
    assert done.manifest["limits"] == [{"name": "chat", "models": ["chat"], "per_minute": 30}]
    assert done.paths() == {"model_list[0].litellm_params.tpm"}
    assert "These were read from the environment: RPM, VERTEXAI_LOCATION." in done.lines("Check")


def test_two_deployments_that_lack_different_variables_stay_apart(imported):
    entries = [entry(model="azure/m", api_base=f"os.environ/{name}") for name in ("EAST", "WEST")]

    done = imported({"model_list": entries})

    assert (len(done.models["chat"]["deployments"]), len(done.lines("Fill in"))) == (2, 2)


def test_included_files_add_to_lists_and_replace_mappings(imported):
    Path("more").mkdir()
    Path("more/a.yaml").write_text("include: [b.yaml, ../config.yaml]\nrouter_settings: {timeout: 7}")
    Path("more/b.yaml").write_text("model_list: [{model_name: b, litellm_params: {model: gpt-4o, seed: 1}}]")

    done = imported(
        {"include": ["more/a.yaml"], "model_list": [entry()], "router_settings": {"num_retries": 1}}
    )

    assert [(name, one["timeout_seconds"], "max_attempts" in one) for name, one in done.models.items()] == [
        ("chat", 7, False),
        ("b", 7, False),
    ]
    assert [line.rpartition(": ")[0] for line in done.lines("Not carried")] == [
        "router_settings: more/a.yaml",
        "more/b.yaml: model_list[0].litellm_params.seed",
    ]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (Path("absent.yaml"), "cannot be read"),
        ("", "not a LiteLLM configuration"),
        ("proxy_config: {model_list: []}", "no model_list at its top level"),
        ("include: [absent.yaml]", "include[0] names no file"),
        ("model_list:\n\t- a", "Line 2"),
        ("model_list: {a: b}", "No model could be carried"),
        ({"model_list": [entry(litellm_credential_name="absent")]}, "No model could be carried"),
    ],
)
def test_a_file_with_nothing_to_carry_prints_no_manifest(imported, source, cause):
    done = imported(source)

    assert (done.text, cause in done.error) == ("", True)


def test_it_reads_standard_input_and_loads_neither_django_nor_litellm():
    command = [sys.executable, "-X", "importtime", "-m", "soit_site", "import", "litellm", "-"]

    done = subprocess.run(command, input=(SAMPLES / "team.yaml").read_text(), capture_output=True, text=True)

    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, done.stdout.partition("\n")[0]) == (0, "soit: 1")
    assert loaded & {"django", "litellm", "yaml"} == {"yaml"}
