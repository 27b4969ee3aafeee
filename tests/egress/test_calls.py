import pytest

from tests.support.upstream import Answer, Upstream

ORDER = {"order": "7"}


def test_nothing_is_allowed_until_it_is_listed(empty, shop):
    empty.owner.post("/tools", {"name": "ping", "http": {"url": shop.url}})

    response = empty.owner.invoke("ping")

    assert (response.status_code, response.json()["code"]) == (403, "EGRESS_DENIED")
    assert "Admin > Egress" in response.json()["message"]
    assert shop.received == []


def test_a_provider_is_subject_to_the_lists_from_the_next_call_on(api, model, shop):
    assert api.run()["status"] == "succeeded"

    api.ok("PUT", "/egress", {"allow_private": [shop.host]})

    assert api.run()["error"]["code"] == "EGRESS_DENIED"
    assert len(model.received) == 1


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_a_redirect_is_not_followed_even_to_an_allowed_host(api, model, shop, status):
    shop.will(Answer(status=status, headers={"Location": model.url}))

    assert "Redirects are not followed" in api.invoke("lookup", ORDER).json()["error"]["message"]
    assert model.received == []


def test_the_tenants_lists_join_the_workspaces_and_a_block_wins(workspace, api, shop):
    operator, lists = workspace.member("viewer", is_instance_admin=True), f"/tenants/{workspace.name}/egress"
    assert api.refused("PUT", lists, {})["status"] == 403

    operator.ok("PUT", lists, {"block": ["127.0.0.1"]})
    assert api.invoke("lookup", ORDER).json()["details"]["reason"] == "blocked"

    operator.ok("PUT", lists, {"allow_private": [shop.host]})
    api.ok("PUT", "/egress", {})
    assert api.invoke("lookup", ORDER).status_code == 200

    api.ok("PUT", "/egress", {"block": [shop.host]})
    assert api.invoke("lookup", ORDER).json()["details"]["reason"] == "blocked"


def test_a_private_host_must_be_inside_the_operators_networks(api, shop, settings):
    settings.SOIT_PRIVATE_NETWORKS = []

    assert api.invoke("lookup", ORDER).json()["details"]["reason"] == "outside_private_networks"
    assert shop.received == []


def test_an_argument_that_is_a_url_must_be_allowed_too(api, shop):
    with Upstream() as other:
        error = api.invoke("refund", {**ORDER, "a": [{"callback": other.url}]}).json()

    assert (error["code"], error["details"]["field"]) == ("EGRESS_DENIED", "arguments.a[0].callback")
    assert shop.received == []
    assert api.invoke("refund", {**ORDER, "callback": shop.url}).status_code == 200


def test_a_proxy_in_the_environment_is_not_used(api, shop, monkeypatch):
    with Upstream() as proxy:
        for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, proxy.url)
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        api.invoke("refund", ORDER)

    assert (len(shop.received), proxy.received) == (1, [])


def test_a_cookie_is_not_kept_for_the_next_call(api, shop):
    shop.will(Answer({}, headers={"Set-Cookie": "session=1"}))

    api.invoke("lookup", ORDER)
    api.invoke("lookup", ORDER)

    assert shop.received[1].headers["Cookie"] is None


@pytest.mark.parametrize(
    ("name", "entry"),
    [
        ("allow", "169.254.169.254"),
        ("allow", "127.0.0.1"),
        ("allow", "*"),
        ("allow", "https://example.com/"),
        ("allow_private", "169.254.169.254:80"),
        ("allow_private", "[fe80::1]:80"),
        ("allow_private", "127.0.0.1"),
        ("allow_private", "*.internal:80"),
    ],
)
def test_an_entry_that_could_never_work_is_refused(empty, name, entry):
    assert empty.owner.refused("PUT", "/egress", {name: [entry]})["details"]["field"] == f"{name}[0]"
    assert empty.owner.get("/egress") == {"allow": [], "allow_private": [], "block": []}
