"""Bedrock, Vertex and Entra ID, against providers that check signatures and tokens."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from apps.llm.auth import machine
from tests.support import clouds
from tests.support.api import form_with
from tests.support.clouds import use_cloud
from tests.support.dialects import add_fallback
from tests.support.doors import Doors
from tests.support.outside_agents import PROTOCOLS
from tests.support.providers import Provider, Turn, bedrock, issuers
from tests.support.storage import everything_stored
from tests.support.upstream import Answer

LOOKUP = "lookup", {"order": "7"}
WITH_TOKENS = ("bedrock role", "vertex", "entra")
CHAT_MODELS = [
    ("bedrock", "us.anthropic.claude-sonnet-5-5"),
    ("bedrock", "us.amazon.nova-pro-v1:0"),
    ("bedrock", "openai.gpt-oss-120b-1:0"),
    ("bedrock", "us.meta.llama4-maverick-17b-instruct-v1:0"),
    ("vertex", "claude-sonnet-5-5@default"),
    ("vertex", "gemini-3.8-flash"),
    ("vertex", "meta/llama-4-maverick-17b-128e-instruct-maas"),
]


def failure_of(api):
    return api.run()["error"]["message"]


@pytest.mark.parametrize(
    ("way", "name"), [*CHAT_MODELS, ("bedrock api key", None), ("bedrock role", None), ("entra", None)]
)
def test_an_agent_finishes_a_tool_call(api, model, issuer, shop, way, name):
    use_cloud(api, model, issuer, way, name)
    model.will(Turn("Let me look.", LOOKUP, ("refund", {"order": "8"})), Turn("All done."))
    shop.default = lambda request: Answer({"seen": request.path})

    run = api.run("Please")

    assert (run["output"], run["cost"], run["cost_is_estimated"]) == ("All done.", "0.0024", False), run[
        "error"
    ]
    assert 0 < model.received[1].body.index(b"/orders/7") < model.received[1].body.index(b"/orders/8/refunds")
    assert (model.refusals, len(issuer.received)) == ([], way in WITH_TOKENS)
    assert "fail" not in {item["status"] for item in run["evidence"]}


@pytest.mark.parametrize(("way", "name"), CHAT_MODELS)
def test_a_client_finishes_a_tool_call_in_each_protocol(api, key, model, issuer, way, name):
    use_cloud(api, model, issuer, way, name)

    with Doors(key) as doors:
        for agent in (
            protocol(doors, streams=streams) for protocol in PROTOCOLS for streams in (False, True)
        ):
            model.will(Turn("Let me look.", LOOKUP))
            assert agent.say("Look it up.").calls == [LOOKUP]
            assert agent.give("Paid.").text == "Done."

    assert model.refusals == []


@pytest.mark.parametrize(
    ("way", "name", "marker"),
    [
        ("bedrock", None, b'"cache_control"'),
        ("vertex", None, b'"cache_control"'),
        ("bedrock", "us.amazon.nova-pro-v1:0", b'"cachePoint"'),
    ],
)
def test_an_agents_prompt_is_marked_for_caching(api, model, issuer, way, name, marker):
    use_cloud(api, model, issuer, way, name)

    assert (api.run()["output"], marker in model.received[0].body) == ("Done.", True)


def test_a_model_that_will_not_stream_its_tools_is_asked_again(api, model, issuer):
    use_cloud(api, model, issuer, "bedrock", "us.writer.palmyra-x5-v1:0")

    assert api.run()["output"] == "Done."
    assert [one.path.rpartition("/")[2] for one in model.received] == ["converse-stream", "converse"]


@pytest.mark.parametrize("roles", [["assistant", "user"], ["system", "assistant", "user"], ["system"]])
def test_converse_is_sent_only_what_it_takes(api, doors, model, issuer, roles):
    use_cloud(api, model, issuer, "bedrock", "us.amazon.nova-pro-v1:0")

    response = doors.post(
        "chat/completions", temperature=1.5, messages=[{"role": one, "content": "Hi"} for one in roles]
    )

    assert (response.status_code, response.headers["X-Soit-Ignored"], model.refusals) == (
        200,
        "temperature",
        [],
    )


def test_converses_cached_tokens_have_their_own_prices(api, model, issuer):
    price = {"input": 1, "output": 10, "cache_read": "0.1", "cache_write": 2}
    use_cloud(api, model, issuer, "bedrock", "us.amazon.nova-pro-v1:0", price=price)
    usage = {
        "inputTokens": 1,
        "outputTokens": 10,
        "cacheReadInputTokens": 1000,
        "cacheWriteInputTokens": 5000,
    }
    events = {
        "contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": "Hi"}},
        "messageStop": {"stopReason": "end_turn"},
        "metadata": {"usage": usage},
    }
    data = b"".join(bedrock.frame(*one) for one in events.items())
    model.will(Answer((data[at : at + 7] for at in range(0, len(data), 7)), headers=bedrock.EVENT_STREAM))

    run = api.run()

    assert (run["output"], run["cost"]) == ("Hi", "0.010201")


@pytest.mark.parametrize("kind", ["bedrock", "vertex"])
def test_claudes_messages_pass_through_without_what_the_cloud_lacks(api, key, model, issuer, kind):
    use_cloud(api, model, issuer, kind)
    system = [
        {"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral", "scope": "global"}}
    ]
    betas = {"anthropic-beta": "context-management-2025-06-27, prompt-caching-scope-2026-01-05"}

    with Doors(key) as doors:
        response = doors.post(
            "messages", betas, system=system, service_tier="auto", metadata={"user_id": "u"}
        )
        counted = doors.anthropic.messages.count_tokens(
            model="fast", messages=[{"role": "user", "content": "Hi"}]
        )

    sent = model.received[0]
    assert response.json()["content"][0]["signature"]
    assert response.headers["X-Soit-Ignored"].split(", ") == [
        "anthropic-beta.prompt-caching-scope-2026-01-05",
        "cache_control.scope",
        "service_tier",
    ]
    assert (sent.json.get("anthropic_beta") or [sent.headers["anthropic-beta"]]) == [
        "context-management-2025-06-27"
    ]
    assert (sent.json["metadata"], sent.json["system"][0]["cache_control"]) == (
        {"user_id": "u"},
        {"type": "ephemeral"},
    )
    assert (counted.input_tokens == 77, model.refusals) == (kind == "vertex", [])


def test_an_inference_profile_of_an_application_is_called_by_its_arn(api, model, issuer):
    arn = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1b2"
    model.deployments[arn] = clouds.CLAUDE_ON["bedrock"]
    use_cloud(api, model, issuer, "bedrock", arn, base_model=clouds.CLAUDE_ON["bedrock"], price=None)

    assert (api.run()["cost"], model.refusals) == ("0.00033", [])


@pytest.mark.parametrize(
    ("kind", "region", "name", "price"),
    [
        ("bedrock", "us-east-1", "global.anthropic.claude-sonnet-5-5", "2"),
        ("bedrock", "eu-west-1", "eu.anthropic.claude-sonnet-5-5", "2.2"),
        ("bedrock", "us-east-1", "amazon.nova-pro-v1:0", "0.8"),
        ("bedrock", "eu-west-2", "amazon.nova-pro-v1:0", "1.13"),
        ("vertex", "global", "claude-sonnet-5-5", "2"),
        ("vertex", "europe-west1", "claude-sonnet-5-5", "2.2"),
        ("vertex", "global", "gemini-3.8-flash", "0.75"),
    ],
)
def test_a_list_price_is_that_of_the_region(api, kind, region, name, price):
    project = "acme" if kind == "vertex" else None
    api.post("/providers", {"name": "cloud", "kind": kind, "region": region, "project": project})

    assert (
        api.post(
            "/models", {"name": "m", "provider": "cloud", "model": name, "base_model": "the-makers-name"}
        )["effective_price"]["input"]
        == price
    )


@pytest.mark.parametrize(
    ("way", "name", "requests"),
    [
        ("bedrock", "amazon.titan-embed-text-v2:0", 10),
        ("bedrock", "cohere.embed-v4:0", 1),
        ("bedrock", "amazon.nova-2-multimodal-embeddings-v1:0", 10),
        ("vertex", "text-embedding-005", 2),
        ("vertex", "gemini-embedding-001", 10),
        ("vertex", "gemini-embedding-2", 10),
    ],
)
def test_texts_are_embedded_in_as_many_requests_as_the_model_needs(
    api, key, model, issuer, way, name, requests
):
    use_cloud(api, model, issuer, way)
    api.post("/models", {"name": "vectors", "provider": "local", "model": name, "kind": "embedding"})

    with Doors(key) as doors:
        answer = doors.openai.embeddings.create(model="vectors", input=["a" * size for size in range(1, 11)])

    assert [one.embedding for one in answer.data] == [[size, 1] for size in range(1, 11)]
    assert (answer.usage.prompt_tokens, len(model.received), model.refusals) == (20, requests, [])
    assert api.all("/runs")[0]["cost"] is not None


def test_texts_that_were_embedded_before_a_failure_are_charged(api, model, issuer):
    use_cloud(api, model, issuer, "bedrock")
    titan = {"model": "amazon.titan-embed-text-v2:0", "kind": "embedding", "price": {"input": 1}}
    api.post("/models", {"name": "vectors", "provider": "local", **titan})
    model.will(Turn(), Turn(), Answer({"message": "Too many input tokens."}, 400))

    reply = api.post("/models/vectors/invoke", {"arguments": {"input": ["a", "b", "c"]}})

    assert (reply["status"], api.get(f"/runs/{reply['run_id']}")["cost"]) == ("failed", "0.000004")


@pytest.mark.parametrize(
    ("answer", "attempts"),
    [
        (
            Answer(
                bedrock.frame("throttlingException", {"message": "Slow."}, "exception"),
                200,
                bedrock.EVENT_STREAM,
            ),
            2,
        ),
        (Answer(bedrock.chunk({"type": "ping"})[:-1] + b"?", 200, bedrock.EVENT_STREAM), 2),
        (Answer({"message": "The model failed."}, 424), 2),
        (
            Answer(
                bedrock.frame("validationException", {"message": "No."}, "exception"),
                200,
                bedrock.EVENT_STREAM,
            ),
            1,
        ),
    ],
    ids=["throttled", "damaged", "424", "invalid"],
)
def test_bedrocks_failures_are_retried_if_they_can_pass(api, model, issuer, answer, attempts):
    use_cloud(api, model, issuer, "bedrock")
    model.will(answer)

    assert (api.run()["status"] == "succeeded", len(model.received)) == (attempts == 2, attempts)


@pytest.mark.parametrize("way", ["bedrock", "bedrock api key", *WITH_TOKENS])
def test_a_wrong_credential_is_refused_and_no_credential_or_token_is_stored(
    workspace, api, model, issuer, way
):
    credential = use_cloud(api, model, issuer, way)
    model.will(lambda request: Answer({"message": f"No: {request.headers.as_string()}"}, 400))
    assert "answered 400" in failure_of(api)
    wrong = issuers.key_file(1) if way == "vertex" else f"{credential}0"
    api.patch("/secrets/cloud", {"value": wrong})

    message = failure_of(api)

    assert ("gave no token" if way in WITH_TOKENS else "answered 403") in message
    sessions = [one for keys in issuer.aws_keys.values() for one in keys if one]
    stored = everything_stored(workspace)
    assert [
        one for one in (credential[-200:-170], credential, *issuer.tokens, *sessions) if one and one in stored
    ] == []


@pytest.mark.parametrize("way", WITH_TOKENS)
def test_a_token_is_got_and_used_only_at_hosts_that_are_allowed_and_bound(api, model, issuer, way):
    use_cloud(api, model, issuer, way)
    assert api.run()["status"] == "succeeded"
    codes = []

    for hosts in ([model.host], [issuer.host], [model.host, issuer.host]):
        api.patch("/secrets/cloud", {"hosts": hosts, "value": clouds.sign_in_for(way, issuer)[1]})
        if len(hosts) == 2:
            api.apply(egress={"allow_private": [model.host]})
        codes.append(api.run()["error"]["code"])

    assert codes == ["SECRET_NOT_FOR_HOST", "SECRET_NOT_FOR_HOST", "EGRESS_DENIED"]
    assert (len(model.received), len(issuer.received)) == (1, 1)
    assert "cannot be called" in api.pages.get("/admin/").text


def test_calls_share_a_token_until_it_expires_or_is_turned_down(api, key, model, issuer):
    use_cloud(api, model, issuer, "vertex")
    with Doors(key) as doors, ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: doors.post("messages").status_code, range(8))) == {200}
        assert len(issuer.received) == 1

        issuer.tokens.clear()
        issuer.seconds = 0
        assert [doors.post("messages").status_code for _ in range(2)] == [200, 200]

    assert (len(issuer.received), len(model.refusals)) == (3, 1)


def test_an_issuer_that_is_down_is_the_providers_failure_and_falls_back(workspace, api, model, issuer):
    use_cloud(api, model, issuer, "vertex")
    issuer.default = Answer("busy", 503)
    with Provider() as other:
        add_fallback(api, other, "deepseek")

        assert (api.run()["output"], model.received) == ("Spare.", [])


def test_a_key_file_that_is_not_one_is_named_as_the_cause(api, model, issuer):
    use_cloud(api, model, issuer, "vertex")
    for value in ("AIzaSyNotAFile123", json.dumps({"type": "external_account", "credential_source": {}})):
        api.patch("/secrets/cloud", {"value": value})

        assert "not a service account's key" in failure_of(api)

    api.patch("/secrets/cloud", {"value": "\ufeff" + issuers.key_file().replace("\n", "\r\n")})
    assert (api.run()["output"], len(issuer.received)) == ("Done.", 1)


@pytest.fixture
def own_identity(monkeypatch, issuer):
    """Stands for the machine's, so that nothing asks a metadata service. Lists the clouds that were asked."""
    asked, issuer.tokens = [], {"ya29.of-the-machine"}
    keys = [issuers.ACCESS_KEY_ID, issuers.SECRET_ACCESS_KEY]
    for cloud, parts in {"AWS": keys, "Google": list(issuer.tokens)}.items():
        monkeypatch.setitem(
            machine.SOURCES, cloud, lambda cloud=cloud, parts=parts: asked.append(cloud) or parts
        )
    return asked


@pytest.mark.parametrize("way", ["bedrock", "bedrock role", "vertex"])
def test_the_machines_identity_needs_the_operators_word_for_the_tenant_and_the_hosts(
    workspace, api, model, issuer, settings, own_identity, way
):
    use_cloud(api, model, issuer, way)
    role = {**clouds.ROLE, "token_url": f"{issuer.url}/sts"} if "role" in way else {}
    change = {"credential": None, "auth": {"machine_identity": True, **role}}
    hosts = [model.host, *([issuer.host] if role else [])]
    for lent in ([], [("another", host) for host in hosts], [(workspace.name, host) for host in hosts[1:]]):
        settings.SOIT_MACHINE_IDENTITY = lent
        assert "SOIT_MACHINE_IDENTITY" in api.refused("PATCH", "/providers/local", change)["message"]
    settings.SOIT_MACHINE_IDENTITY = [(workspace.name, host) for host in hosts]
    api.patch("/providers/local", change)

    assert (api.run()["output"], len(own_identity), model.refusals) == ("Done.", 1, [])

    settings.SOIT_MACHINE_IDENTITY = []
    api.patch("/models/fast", {"max_attempts": 2})
    assert ("SOIT_MACHINE_IDENTITY" in failure_of(api), len(model.received)) == (True, 1)


@pytest.mark.parametrize("kind", ["bedrock", "vertex"])
def test_a_provider_with_no_credential_takes_none_from_the_machine(
    workspace, api, model, issuer, settings, monkeypatch, own_identity, kind
):
    settings.SOIT_MACHINE_IDENTITY = [(workspace.name, model.host)]
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "from-the-environment")
    use_cloud(api, model, issuer, kind)
    api.patch("/providers/local", {"credential": None, "auth": {}})

    assert (api.run()["status"], model.received[0].headers["Authorization"], own_identity) == (
        "failed",
        None,
        [],
    )


@pytest.mark.parametrize(
    ("given", "hint"),
    [
        ({"kind": "bedrock"}, "region: A provider of kind bedrock needs one"),
        ({"kind": "vertex", "region": "global"}, "project: A provider of kind vertex needs one"),
        ({"kind": "openai", "region": "us-east-1"}, "takes none"),
        ({"kind": "bedrock", "region": "evil.example/"}, "such as us-east-1"),
        ({"kind": "openai", "auth": {"machine_identity": True}}, "takes none"),
        ({"kind": "bedrock", "region": "us-east-1", "auth": clouds.ROLE}, "Give access_key_id too"),
        (
            {"kind": "bedrock", "region": "us-east-1", "auth": {"access_key_id": "A" * 20}},
            "Its auth needs one",
        ),
        ({"kind": "azure", "base_url": "https://a.example", "auth": {"tenant_id": "a"}}, "client_id"),
        ({"kind": "openai", "headers": {"X-Api-Key": "sk-123456"}}, "secret"),
        ({"kind": "openai", "headers": {"Host": "a"}}, "cannot be given"),
    ],
)
def test_a_provider_that_cannot_work_is_refused(api, given, hint):
    assert hint in api.refused("POST", "/providers", {"name": "cloud", **given})["message"]


def test_a_clouds_address_follows_its_region(api):
    api.post("/providers", {"name": "cloud", "kind": "vertex", "region": "global", "project": "acme"})
    exported = api.send("GET", "/export").json()["providers"][0]

    patched = api.patch("/providers/cloud", {"region": "eu"})
    put = api.ok("PUT", "/providers/cloud", {**patched, "region": "us-east5"})
    api.apply(providers=[{**exported, "region": "us"}])

    assert [one["base_url"] for one in (patched, put, api.get("/providers/cloud"))] == [
        "https://aiplatform.eu.rep.googleapis.com",
        "https://us-east5-aiplatform.googleapis.com",
        "https://aiplatform.us.rep.googleapis.com",
    ]


def test_the_form_keeps_headers_and_auth_and_refuses_a_broken_url(api, model, issuer):
    use_cloud(api, model, issuer, "bedrock role")
    before = api.patch("/providers/local", {"headers": {"X-Team": "blue", "X-Key": {"secret_id": "cloud"}}})
    url = f"/admin/llm/provider/{before['id']}/change/"
    fields = form_with(api, url, "kind")

    assert (
        api.pages.post(url, **{**fields, "base_url": "https://[x", "new_key": "sk-123456"}).status_code == 200
    )
    assert (api.pages.post(url, **form_with(api, url, "kind")).status_code, api.get("/providers/local")) == (
        302,
        before,
    )


@pytest.mark.parametrize("way", ["bedrock", None])
def test_extra_headers_are_sent_with_their_secrets(api, model, issuer, shop, way):
    if way:
        use_cloud(api, model, issuer, way)
    api.post("/secrets", {"name": "proxy", "value": "proxy-5d1e8b2f", "hosts": [model.host]})
    api.patch(
        "/providers/local",
        {"headers": {"X-Team": "blue", "X-Proxy": {"secret_id": "proxy", "prefix": "Key "}}},
    )

    assert api.run()["output"] == "Done."

    assert [model.received[0].headers[name] for name in ("X-Team", "X-Proxy")] == [
        "blue",
        "Key proxy-5d1e8b2f",
    ]
    assert "provider local" in api.refused("DELETE", "/secrets/proxy")["message"]
    api.patch("/providers/local", {"headers": {"X-Proxy": {"secret_id": "shop-token"}}})
    assert api.run()["error"]["code"] == "SECRET_NOT_FOR_HOST"


@pytest.mark.parametrize(
    ("way", "lists"),
    [
        (
            "bedrock role",
            [
                {"inferenceProfileSummaries": [{"inferenceProfileId": "b"}]},
                {"modelSummaries": [{"modelId": "a"}]},
            ],
        ),
        ("vertex", [{"publisherModels": [{"name": f"publishers/any/models/{name}"} for name in "ab"]}, {}]),
        ("entra", [{"data": [{"id": "a"}, {"id": "b"}]}]),
    ],
)
def test_a_connection_test_signs_in_and_lists_the_models(api, model, issuer, way, lists):
    use_cloud(api, model, issuer, way)
    model.will(*map(Answer, lists))

    assert (api.post("/providers/local/test")["offered"], model.refusals) == (["a", "b"], [])

    issuer.default = Answer({"error": "invalid_grant"}, 400)
    assert api.post("/providers/local/test")["reason"] == "oauth"
