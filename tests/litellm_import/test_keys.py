"""The importer prints no key, wherever the configuration has one."""

import uuid

import pytest

from tests.litellm_import.conftest import entry

KEY = "9f8e7d6c5b4a39281706f5e4d3c2b1a0"


@pytest.mark.parametrize(
    "parameters",
    [
        {"api_key": KEY},
        {"api_key": f"os.environ/{KEY}"},
        {"api_key": "os.environ/ACME_KEY"},
        {"api_key": "os.environ/FILE_KEY"},
        {"api_base": f"https://user:{KEY}@llm.example.com/v1"},
        {"api_base": f"https://user:12/{KEY}@llm.example.com/v1"},
        {"api_base": f"https://llm.example.com:{KEY}/v1"},
        {"api_base": f"https://llm.example.com/v1?code={KEY}#{KEY}"},
        {"api_base": f"https://llm.example.com/{KEY}/v1", "api_key": KEY},
        {"api_base": f"https://llm.example.com/sk-{KEY}/v1"},
        {"api_base": f"https://llm.example.com/{KEY}/v1"},
        {"api_base": f"https://llm.example.com/{uuid.UUID(KEY)}/v1"},
        {"api_base": f"https://llm.example.com/{KEY[:10]}_{KEY[10:20].upper()}-{KEY[20:]}/v1"},
        {"api_base": "os.environ/URL_WITH_USER"},
        {"api_base": KEY},
        {"extra_headers": {"Authorization": f"Bearer {KEY}", "X-Gate": KEY, KEY: "a"}},
        {"extra_headers": {"X-Gate": "os.environ/PLAIN", "X-Title": "os.environ/ACME_KEY"}},
        {"organization": "os.environ/FILE_KEY"},
        {f"api_key:{KEY}": None, KEY: 1},
        {"rpm": KEY, "timeout": KEY, "fallbacks": [KEY], "unknown": KEY},
        {"model": "azure/m", "api_base": f"https://a.example.com?api-version={KEY}", "api_version": KEY},
        {"model": "azure/m", "client_secret": KEY, "client_id": KEY, "azure_ad_token": KEY},
        {"model": "bedrock/m", "aws_secret_access_key": KEY, "aws_region_name": "os.environ/ACME_KEY"},
        {"model": "vertex_ai/m", "vertex_credentials": {"private_key": KEY}},
        {"model": "vertex_ai/m", "vertex_credentials": f'{{"private_key": "{KEY}"}}'},
        {"model": f"sk-{KEY}", "api_base": "https://llm.example.com"},
        {"litellm_credential_name": KEY},
    ],
    ids=lambda parameters: "+".join(parameters)[:40],
)
def test_no_key_is_printed(imported, parameters):
    configuration = {"model_list": [entry(**parameters), entry("other")]}
    if "FILE_KEY" in str(parameters):
        configuration["environment_variables"] = {"FILE_KEY": KEY}

    done = imported(configuration, ACME_KEY=KEY, PLAIN=KEY, URL_WITH_USER=f"https://{KEY}@llm.example.com")

    assert "other" in done.models
    assert KEY[:8] not in done.text + done.report + done.error


@pytest.mark.parametrize(
    "text",
    [
        f'model_list: [{{api_key: "{KEY}}}]',
        f"api_key: {KEY}: more",
        f"api_key: *{KEY}",
        f"api_key: !{KEY}! a",
        f"{KEY}: 1\n{KEY}: 2",
        f'{{"{KEY}": 1, "{KEY}": 2}}',
        f"include: [{KEY}]",
        f"OPENAI_API_KEY={KEY}",
    ],
)
def test_an_error_in_the_file_repeats_no_key(imported, text):
    done = imported(text)

    assert done.error
    assert KEY[:8] not in done.text + done.report + done.error


def test_each_distinct_key_is_one_secret_that_says_where_its_value_is(imported):
    entries = [entry("a", api_key=KEY), entry("b", api_key=KEY), entry("c", api_key=KEY[::-1]), entry("d")]

    assert imported({"model_list": entries}).lines("Set") == [
        "soit secrets set openai-key --host=api.openai.com  # from model_list[0].litellm_params.api_key",
        "soit secrets set openai-2-key --host=api.openai.com  # from model_list[2].litellm_params.api_key",
        "printenv OPENAI_API_KEY | soit secrets set openai-api-key --host=api.openai.com",
    ]
