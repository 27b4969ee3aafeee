"""What an operator does about accounts and keys, with real processes."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import programs, schema
from tests.support.api import Api, http_client
from tests.support.authenticator import Authenticator, code_at
from tests.support.backends import PRODUCTION
from tests.support.instances import EMAIL, PASSWORD, Instance


@pytest.mark.postgres
@pytest.mark.redis
def test_in_production_djangos_deployment_check_is_clean_and_plain_http_is_sent_on(tmp_path):
    with (
        schema.postgres() as database,
        programs.redis() as redis,
        Instance(tmp_path, **PRODUCTION) as instance,
    ):
        instance.environment |= {"SOIT_DATABASE_URL": database.url, "SOIT_REDIS_URL": redis}
        del instance.environment["SOIT_PRIVATE_NETWORKS"]
        checked = instance.command("manage", "check", "--deploy", "--fail-level", "WARNING")
        instance.command("migrate")
        instance.serve()

        http = http_client(instance.url)
        page, plain = (
            http.get("/accounts/login/", headers=one) for one in ({}, {"X-Forwarded-Proto": "http"})
        )

        assert "no issues (0 silenced)" in checked.stdout
        assert ("Secure" in page.headers["Set-Cookie"], "Strict-Transport-Security" in page.headers) == (
            True,
            True,
        )
        assert plain.headers["Location"] == "https://soit.example.com/accounts/login/"
        (admin := instance.admin()).post("/groups", {"name": "team"})
        assert admin.get("/audit-events?limit=1")["next"].startswith(instance.url)
        assert admin.refused("PUT", "/egress", {"allow_private": ["127.0.0.1:80"]})["status"] == 400


def test_rotating_the_secret_key_loses_nothing_and_an_operator_helps_someone_back_in(tmp_path):
    with Instance(tmp_path, SOIT_SECRET_KEY="old" * 20) as instance:
        server, stranger = instance.serve("--demo"), Api(instance.url)
        pair = stranger.post("/login", {"email": EMAIL, "password": PASSWORD})
        admin = Api(instance.url, pair["access_token"])
        agent, key, app = admin.all("/agents")[0]["name"], admin.with_key("write"), Authenticator(admin)
        run = key.run("Ticket 101", agent)
        token = admin.post("/invitations", {"email": "new@example.com", "role": "dev"})["token"]
        server.terminate()
        server.wait(40)

        instance.environment["SOIT_SECRET_KEY"] = "new" * 20
        instance.serve("--demo")

        assert admin.refused("GET", "/me")["status"] == 401
        assert stranger.post("/refresh", {"refresh_token": pair["refresh_token"]})["access_token"]
        assert (
            key.get(f"/runs/{run['id']}")["output"] == key.run("Ticket 101", agent)["output"] == run["output"]
        )
        assert stranger.post("/invitations/accept", {"token": token, "password": PASSWORD})["email"]
        assert "--code" in instance.command("login", "--email", EMAIL, stdin=PASSWORD, expect=1).stderr
        instance.command(
            "login", "--email", EMAIL, "--code", code_at(app.secret, time.time() + 30), stdin=PASSWORD
        )

        instance.command("accounts", "remove-second-factor", EMAIL.upper())
        link = instance.command("accounts", "reset-password", EMAIL).stdout.strip()
        stranger.post(
            "/password-reset/confirm", {"token": link.rpartition("/")[2], "password": "a new long one"}
        )
        again = Api.signed_in(instance.url, EMAIL, "a new long one")
        assert {"mfa.removed", "user.reset_requested"} <= {
            event["action"] for event in again.all("/audit-events?actor=operator")
        }
        instance.command("accounts", "make-admin", "new@example.com")
        assert Api.signed_in(instance.url, "new@example.com", PASSWORD).get("/me")["is_instance_admin"]
        instance.command("accounts", "end-sessions", EMAIL)
        assert again.refused("GET", "/me")["status"] == 401
        assert (
            "no account"
            in instance.command("accounts", "disconnect-sso", "nobody@example.com", expect=1).stderr
        )


def test_commands_that_refresh_at_once_do_not_sign_each_other_out(tmp_path):
    with Instance(tmp_path) as instance:
        instance.serve()
        instance.command("login", "--email", EMAIL, stdin=PASSWORD)
        saved = tmp_path / "config" / "soit" / "login.json"
        saved.write_text(json.dumps({**json.loads(saved.read_text()), "access_token": "expired"}))

        with ThreadPoolExecutor(4) as pool:
            exports = list(pool.map(lambda _: instance.command("export").stdout, range(4)))

        assert all("soit: 1" in export for export in exports)
