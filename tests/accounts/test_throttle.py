import secrets
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from ipaddress import ip_network

import pytest
from django.db.models import F

from apps.accounts.models import Strike
from apps.core.http.request_context import client_address
from tests.support.api import Api, Pages
from tests.support.authenticator import Authenticator
from tests.support.network import eventually
from tests.support.workspaces import PASSWORD


@pytest.fixture(autouse=True)
def afresh(server):
    yield
    Strike.objects.all().delete()


def login(server, email, password="wrong", **headers):
    return Api(server).send("POST", "/login", {"email": email, "password": password}, headers=headers)


def wait(**span):
    Strike.objects.update(created_at=F("created_at") - timedelta(**span))


def test_an_account_is_throttled_alike_whether_or_not_it_exists(server, empty):
    def story(email):
        answers = [login(server, email.upper() if number % 2 else email) for number in range(11)]
        return [
            (answer.status_code, answer.json()["message"])
            for answer in [*answers, login(server, email, PASSWORD)]
        ]

    real = story(empty.owner.email)

    assert real == story(f"{secrets.token_hex(4)}@example.com")
    assert [status for status, _ in real] == [401] * 10 + [429] * 2
    assert 0 < int(login(server, empty.owner.email).headers["Retry-After"]) <= 300
    wait(minutes=5)
    assert login(server, empty.owner.email, PASSWORD).status_code == 200


def test_every_door_that_checks_a_password_shares_the_count(server, empty):
    owner = empty.owner
    elsewhere = Api(server, owner.token, owner.post("/workspaces", {"name": "other"})["id"])
    token = elsewhere.post("/invitations", {"email": (dev := empty.member("dev")).email, "role": "dev"})[
        "token"
    ]
    doors = [
        lambda: Pages(server).post("/accounts/login/", login=dev.email, password="wrong"),
        lambda: dev.send("POST", "/me/password", {"current_password": "wrong", "new_password": PASSWORD}),
        lambda: dev.pages.post("/console/password/", current_password="wrong", new_password=PASSWORD),
        lambda: Api(server).send("POST", "/invitations/accept", {"token": token, "password": "wrong"}),
        lambda: Pages(server).post(f"/invitations/{token}", password="wrong"),
    ]

    assert not any("too many" in door().text for door in doors * 2)

    assert all("too many" in door().text for door in doors)
    assert len(owner.all("/audit-events?action=session.failed")) == 10
    assert len(owner.all("/audit-events?action=session.throttled")) == 1


def test_guesses_at_once_gain_nothing_and_right_passwords_at_once_all_pass(server, empty):
    with ThreadPoolExecutor(24) as pool:
        right, wrong = (
            Counter(
                pool.map(lambda given: login(server, empty.owner.email, given).status_code, [password] * 24)
            )
            for password in (PASSWORD, "wrong")
        )

    assert (right, wrong) == ({200: 24}, {401: 10, 429: 14})


@pytest.mark.parametrize("is_trusted", [True, False])
def test_an_address_is_throttled_and_only_a_trusted_proxy_may_name_it(server, empty, settings, is_trusted):
    settings.SOIT_TRUSTED_PROXIES = [ip_network("127.0.0.1")] * is_trusted
    Strike.objects.all().delete()

    def status(email, password, address):
        return login(server, email, password, **{"X-Forwarded-For": f"192.0.2.1, {address}"}).status_code

    assert {status(f"{number}@example.com", "wrong", f"2001:db8::{number}") for number in range(100)} == {401}

    assert status(empty.owner.email, PASSWORD, "2001:db8::ffff") == 429
    assert status(empty.owner.email, PASSWORD, "203.0.113.9") == (200 if is_trusted else 429)
    assert empty.owner.all("/me/sessions")[0]["address"] == ("203.0.113.9" if is_trusted else "127.0.0.1")


@pytest.mark.parametrize(
    ("peer", "header", "expected"),
    [
        ("203.0.113.9", "192.0.2.1", "203.0.113.9"),
        ("10.0.0.1", "", "10.0.0.1"),
        ("10.0.0.1", "192.0.2.1, 203.0.113.9, 10.0.0.2", "203.0.113.9"),
        ("::ffff:10.0.0.1", "203.0.113.9:4711", "203.0.113.9"),
        ("10.0.0.1", "[2001:db8::1]:4711", "2001:db8::1"),
        ("10.0.0.1", "192.0.2.1, <script>", "10.0.0.1"),
    ],
)
def test_the_client_is_the_nearest_hop_that_is_no_trusted_proxy(peer, header, expected):
    assert client_address(peer, header, [ip_network("10.0.0.0/8")]) == expected


def test_codes_are_throttled_across_challenges_and_by_the_day(server, empty):
    app = Authenticator(empty.owner)

    def status(code):
        token = login(server, empty.owner.email, PASSWORD).json()["mfa_token"]
        return Api(server).send("POST", "/login/mfa", {"mfa_token": token, "code": code}).status_code

    for _ in range(6):
        assert [status("wrong") for _ in range(6)] == [401] * 5 + [429]
        wait(minutes=5)

    assert status(app.code()) == 429
    wait(days=1)
    assert status(app.code()) == 200


def test_failed_refreshes_and_resets_are_throttled(server, empty, mailbox):
    api, dev = Api(server), empty.member("dev")
    dev.post("/logout")

    def statuses(count, path, **body):
        return Counter(api.send("POST", path, body).status_code for _ in range(count))

    Strike.objects.all().delete()
    assert statuses(21, "/refresh", refresh_token=dev.tokens["refresh_token"]) == {401: 20, 429: 1}
    assert statuses(81, "/password-reset/confirm", token="guess", password=PASSWORD) == {404: 80, 429: 1}
    assert statuses(1, "/refresh", refresh_token="guess") == {429: 1}
    assert statuses(1, "/refresh", refresh_token=empty.owner.tokens["refresh_token"]) == {200: 1}
    for email in (dev.email, "nobody@example.com"):
        assert statuses(6, "/password-reset", email=email) == {202: 5, 429: 1}
    eventually(lambda: len(mailbox.links_for(dev.email)) == 5)
