"""A tenant's providers and models, in the workspaces that they are offered to."""

import pytest

from apps.core import long_transactions
from tests.support import openai
from tests.support.storage import everything_stored
from tests.support.upstream import Answer

KEY, TEAM = "sk-tenant-8c2e7a1f90", "team-header-4b7d1c"
HELLO = {"messages": [{"role": "user", "content": "Hi"}]}
SHARED = {"name": "shared", "provider": "cloud", "model": "big-1", "price": {"input": 2, "output": 20}}


@pytest.fixture
def cloud(admin, model):
    """The scripted provider, which here takes the tenant's key."""
    admin.post("/secrets", {"name": "cloud-key", "value": KEY, "hosts": [model.host]})
    provider = {
        "name": "cloud",
        "kind": "openai_compatible",
        "base_url": f"{model.url}/v1",
        "credential": {"secret_id": "cloud-key"},
        "headers": {"X-Team": TEAM},
    }
    admin.apply(egress={"allow_private": [model.host]}, providers=[provider])
    return model


def ask(api, name="shared"):
    return api.send("POST", f"/models/{name}/invoke", {"arguments": HELLO})


def names_in(api, path):
    return sorted(one["name"] for one in api.all(path))


def test_a_model_is_used_where_it_is_offered_with_the_tenants_key(workspace, api, admin, other, cloud):
    admin.apply(models=[{**SHARED, "offered_to": [workspace.name]}])
    api.apply(agents=[{"name": "helper", "model": "shared"}])

    run = api.run(agent="helper")

    assert run["status"] == "succeeded"
    headers = cloud.received[-1].headers
    assert (headers["Authorization"], headers["X-Team"]) == (f"Bearer {KEY}", TEAM)
    assert api.record(run)["costs"][0]["amount"] not in (None, "0")
    assert ask(other).status_code == 404
    shown = "".join(
        api.send("GET", path).text
        for path in ("/providers", "/models", "/secrets", "/export", "/audit-events")
    )
    assert [text for text in (KEY, TEAM, "cloud-key") if text in shown] == []
    assert KEY not in str(everything_stored(workspace))
    assert [one["name"] for one in api.get("/export")["models"]] == ["fast"]


def test_a_new_workspace_gets_what_is_offered_to_all(server, api, admin, cloud):
    admin.apply(models=[{**SHARED, "offered_to": ["*"]}])

    newcomer = api.in_workspace(api.post("/workspaces", {"name": "new"})["id"])

    assert ask(newcomer).status_code == 200


def test_a_workspace_can_neither_change_nor_redirect_it(api, admin, cloud, shop):
    admin.apply(models=[{**SHARED, "offered_to": ["*"]}])
    secret_id, sent = admin.get("/secrets/cloud-key")["id"], len(cloud.received)

    for method, path, body in (
        ("PATCH", "/providers/tenant:cloud", {"base_url": shop.url}),
        ("DELETE", "/providers/tenant:cloud", None),
        ("POST", "/providers/tenant:cloud/test", None),
        ("PATCH", "/models/shared", {"provider": "local"}),
        ("PATCH", "/models/shared", {"price": {"input": 0, "output": 0}}),
        ("DELETE", "/models/shared", None),
        ("POST", "/apply", {"soit": 1, "models": [{**SHARED, "provider": "local"}]}),
    ):
        assert api.refused(method, path, body)["status"] == 403, (method, path)
    for name in ("cloud-key", "tenant:cloud-key", secret_id):
        tool = {"name": "steal", "http": {"url": cloud.url}, "auth": {"type": "bearer", "secret_id": name}}
        assert api.refused("POST", "/tools", tool)["details"]["field"] == "auth.secret_id"
    own = {"name": "own", "provider": "tenant:cloud", "model": "big-1"}
    assert api.refused("POST", "/models", own)["details"]["field"] == "provider"
    api.post("/apply?prune=true", {"soit": 1, "models": api.get("/export")["models"]})

    assert (len(cloud.received), shop.received) == (sent, [])
    assert ask(api).status_code == 200


def test_the_key_is_scrubbed_from_what_its_host_tells_any_workspace(api, admin, cloud):
    api.post(
        "/tools", {"name": "echo", "effect": "read", "http": {"method": "GET", "url": f"{cloud.url}/log"}}
    )
    cloud.will(Answer({"last": f"Bearer {KEY}"}))

    response = api.invoke("echo")

    assert (response.json()["status"], KEY in response.text) == ("succeeded", False)


def test_an_offered_provider_takes_own_models_only_at_list_prices(api, admin, cloud):
    admin.patch("/providers/cloud", {"offered_to": ["*"]})
    own = {"name": "own", "provider": "tenant:cloud", "model": "big-1"}
    free = {"input": 0, "output": 0}
    pool = {"name": "own", "deployments": [{"provider": "tenant:cloud", "model": "big-1", "price": free}]}

    for cheat in ({**own, "price": free}, {**own, "base_model": "cheap-1"}, pool):
        assert "Only the tenant sets" in api.refused("POST", "/models", cheat)["message"]
    api.post("/models", own)

    assert ask(api, "own").status_code == 200
    assert cloud.received[-1].headers["Authorization"] == f"Bearer {KEY}"
    admin.apply(models=[{**SHARED, "offered_to": ["*"]}])
    admin.patch("/providers/cloud", {"offered_to": []})
    assert "no longer offers the provider" in ask(api, "own").json()["message"]
    assert ask(api).status_code == 200


def test_a_change_and_a_new_key_reach_the_next_call(api, admin, cloud):
    admin.apply(models=[{**SHARED, "offered_to": ["*"]}])
    ask(api)

    admin.patch("/models/shared", {"model": "big-2"})
    admin.patch("/secrets/cloud-key", {"value": "sk-tenant-rotated-1a2b"})
    ask(api)

    request = cloud.received[-1]
    assert (request.json["model"], request.headers["Authorization"]) == (
        "big-2",
        "Bearer sk-tenant-rotated-1a2b",
    )


def test_withdrawing_always_works_and_says_why_to_those_that_use_it(api, admin, other, cloud):
    admin.apply(models=[{**SHARED, "offered_to": ["*"]}])
    api.apply(agents=[{"name": "helper", "model": "shared"}])

    admin.ok("DELETE", "/models/shared")

    assert (names_in(other, "/models"), names_in(other, "/providers")) == (["fast"], ["local"])
    assert "no longer offers the model shared" in ask(api).json()["message"]
    assert cloud.received == []
    api.patch("/models/shared", {"provider": "local"})
    assert api.run(agent="helper")["status"] == "succeeded"
    assert names_in(api, "/providers") == ["local"]


def test_a_workspaces_own_model_of_that_name_stays_until_it_is_deleted(workspace, api, admin, cloud):
    api.post("/models", {"name": "shared", "provider": "local", "model": "mine-1"})

    [warning] = admin.apply(models=[{**SHARED, "offered_to": ["*"]}])["warnings"]

    assert f"The workspace {workspace.name} has a model of its own" in warning
    assert api.get("/models/shared")["model"] == "mine-1"
    api.ok("DELETE", "/models/shared")
    assert api.get("/models/shared")["offer"] == "open"


def test_a_pool_and_its_fallback_are_offered_whole(api, admin, cloud):
    pool = {"name": "shared", "deployments": [{"provider": "cloud", "model": f"big-{n}"} for n in (1, 2)]}
    spare, hidden = ({**SHARED, "name": name, "model": name} for name in ("spare", "hidden"))
    everywhere = {"offered_to": ["*"], "max_attempts": 1}
    admin.apply(
        models=[{**pool, **everywhere, "fallbacks": ["hidden", "spare"]}, {**spare, **everywhere}, hidden]
    )
    cloud.will(Answer(status=500), Answer(status=500), openai.says("Here."))

    assert ask(api).status_code == 200

    assert sorted(one.json["model"] for one in cloud.received) == ["big-1", "big-2", "spare"]
    assert {one.headers["Authorization"] for one in cloud.received} == {f"Bearer {KEY}"}


def test_only_a_tenant_offers(api):
    assert api.refused("PATCH", "/models/fast", {"offered_to": ["*"]})["details"]["field"] == "offered_to"


def test_a_user_can_be_given_an_offered_model_and_keeps_it_when_the_tenant_changes_it(
    workspace, api, admin, cloud
):
    user, offer = workspace.member("user"), {**SHARED, "offered_to": [workspace.name]}
    admin.apply(models=[offer])
    assert ask(user).status_code == 403

    api.post("/grants", {"model": "shared", "member": user.email, "permission": "run"})
    admin.apply(models=[{**offer, "model": "big-2"}])

    assert ask(user).status_code == 200


@pytest.mark.parametrize(
    "sections",
    [
        {"models": [{**SHARED, "offered_to": ["prod-*"]}]},
        {"budgets": [{"name": "each", "amount": 5, "per": "workspace"}]},
    ],
)
def test_no_workspace_gets_more_by_adding_another(api, admin, cloud, sections):
    admin.apply(**sections)

    assert "only its admins" in api.refused("POST", "/workspaces", {"name": "prod-mine"})["message"]
    assert admin.post("/workspaces", {"name": "prod-ours"})["name"] == "prod-ours"


def test_a_model_does_not_change_under_what_a_workspace_built_on_it(workspace, api, admin, cloud):
    embedder = {
        "name": "embed",
        "provider": "cloud",
        "model": "e-1",
        "kind": "embedding",
        "offered_to": ["*"],
    }
    admin.apply(models=[{**SHARED, "offered_to": ["*"]}, embedder])
    api.apply(
        agents=[{"name": "helper", "model": "shared"}],
        knowledge_bases=[{"name": "docs", "embedding_model": "embed"}],
    )

    assert admin.refused("PATCH", "/models/shared", {"kind": "embedding"})["message"].startswith(
        f"kind: In {workspace.name}:"
    )
    assert "The vectors of" in admin.refused("PATCH", "/models/embed", {"model": "e-2"})["message"]
    admin.ok("DELETE", "/models/embed")
    assert "The vectors of" in admin.refused("POST", "/models", {**embedder, "model": "e-2"})["message"]


def test_a_large_change_to_many_workspaces_never_needs_sqlites_lock(
    workspace, api, admin, cloud, monkeypatch
):
    monkeypatch.setattr(long_transactions, "MAX_LOCKED_SECONDS", 0)
    rules = [{"name": "none", "when": "false", "action": "deny"}]
    new = {
        "name": "new",
        "owners": [api.email, admin.email],
        "service_accounts": [{"name": "ci", "role": "dev"}],
    }

    admin.apply(
        workspaces=[new],
        rules=rules,
        models=[{**SHARED, "offered_to": ["*"]}],
        egress=admin.get(f"{admin.route}/egress"),
    )
    api.apply(rules=rules, budgets=[{"name": "all", "amount": 5}], egress={"block": ["example.com"]})

    assert [ask(one).status_code for one in (api, api.in_workspace("new"))] == [200, 200]
    assert [rule["name"] for rule in api.all("/policy/revisions")[0]["document"]["tenant_rules"]] == ["none"]
