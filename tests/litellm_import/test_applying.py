"""An imported manifest is accepted by the server, and serves the names that LiteLLM's clients send."""

import pytest

from apps.llm.providers import KINDS
from soit_site.litellm_import.vendors import MODEL_KINDS, VENDORS
from tests.litellm_import.conftest import SAMPLES, entry
from tests.support import openai
from tests.support.api import http_client
from tests.support.providers import Provider
from tests.support.upstream import Answer


def about_access(report):
    return [warning for warning in report["warnings"] if "egress" in warning.lower() or "bound" in warning]


@pytest.mark.parametrize("sample", sorted(SAMPLES.iterdir()), ids=lambda path: path.stem)
def test_each_sample_applies_once_its_listed_secrets_are_set(empty, imported, sample):
    done = imported(sample, ACME_REGION="eu-west-1")

    report = done.apply_to(empty.owner)

    assert (done.error, about_access(report)) == ("", [])
    assert {one["name"] for one in empty.owner.all("/models")} == set(done.models) != set()


def test_the_server_warns_if_a_listed_host_is_left_out(empty, imported):
    done = imported({"model_list": [entry()]})
    done.report = done.report.replace("api.openai.com", "other.example.com")
    done.text = done.text.replace("api.openai.com", "other.example.com")

    assert len(about_access(done.apply_to(empty.owner))) == 2


def test_every_known_prefix_applies_with_the_hosts_that_the_server_will_call(empty, imported):
    needs = {"bedrock": {"aws_region_name": "us-east-1"}, "vertex_ai": {"vertex_project": "acme"}}
    entries = [
        entry(
            prefix,
            f"{prefix}/m",
            **needs.get(prefix, {} if one.url else {"api_base": "https://llm.example.com"}),
        )
        for prefix, one in VENDORS.items()
    ]
    entries += [
        entry(region, "vertex_ai/m", vertex_project="acme", vertex_location=region)
        for region in ("global", "us", "eu")
    ]
    done = imported({"model_list": entries})

    assert (len(done.models), about_access(done.apply_to(empty.owner))) == (len(entries), [])


def test_the_importer_knows_which_kinds_of_model_each_provider_serves():
    for name in {vendor.kind for vendor in VENDORS.values()}:
        assert set(MODEL_KINDS.get(name, ("chat", "embedding", "rerank", "image"))) == set(
            KINDS[name].model_kinds
        )


def test_a_manifest_with_a_value_to_fill_in_is_refused(empty, imported):
    done = imported({"model_list": [entry(model="hosted_vllm/m", api_base="os.environ/GPU_URL")]})

    assert "incomplete" in done.error
    assert "model_list[0].litellm_params.api_base: GPU_URL is not set" in done.lines("Fill in")[0]
    assert empty.owner.refused("POST", "/apply", done.text)["details"]["field"] == "providers[0].base_url"


def chat(workspace, name):
    key = workspace.owner.with_key("run").token
    with http_client(workspace.url, headers={"Authorization": f"Bearer {key}"}) as client:
        messages = [{"role": "user", "content": "Hello"}]
        return client.post("/v1/chat/completions", json={"model": name, "messages": messages, "stream": True})


def test_an_imported_pool_falls_over_to_its_standby_under_the_old_name(empty, imported, model):
    with Provider() as first:
        first.default = Answer({"error": {"message": "Down."}}, 503)
        entries = [
            entry(
                "team/fast", "openai/spare", api_base=f"{model.url}/v1", api_key="os.environ/SPARE", order=2
            ),
            entry("team/fast", "openai/main", api_base=f"{first.url}/v1", api_key="os.environ/MAIN", order=1),
        ]
        entries[0]["litellm_params"]["extra_headers"] = {"X-Gate": "Bearer os.environ/GATE"}
        imported({"model_list": entries}).apply_to(empty.owner)

        answer = chat(empty, "team/fast")

    assert (answer.status_code, "Done." in answer.text) == (200, True)
    assert [
        (one.json["model"], one.headers["Authorization"], one.headers["X-Gate"])
        for one in (first.received[0], *model.received)
    ] == [("main", "Bearer value-of-main", None), ("spare", "Bearer value-of-spare", "Bearer value-of-gate")]


def test_an_imported_wildcard_passes_names_through_within_its_limit(empty, imported, model):
    model.default = openai.says("Hi.")
    wildcard = entry("gpu/*", "hosted_vllm/acme/*", api_base=f"{model.url}/v1", rpm=1)
    imported({"model_list": [wildcard]}).apply_to(empty.owner)

    assert [chat(empty, "gpu/small").status_code for _ in range(2)] == [200, 429]
    assert [one.json["model"] for one in model.received] == ["acme/small"]
