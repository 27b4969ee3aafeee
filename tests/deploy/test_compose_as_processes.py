"""Runs the commands, variables and health checks that Compose renders."""

import re
import shutil
import ssl

import pytest

from soit_site.cli.operator.key_files import generate_keys
from tests.deploy import visits
from tests.deploy.compose import Stack, documented
from tests.deploy.dockerfile import ROOT
from tests.support import openai
from tests.support.api import http_client
from tests.support.furniture import SHOP_TOKEN, furnish
from tests.support.network import eventually, is_listening

pytestmark = [pytest.mark.deployment, pytest.mark.postgres, pytest.mark.redis, pytest.mark.timeout(600)]

FAR_SIDES = "SOIT_PRIVATE_NETWORKS=127.0.0.0/8\n"
# Caddy signs for localhost by itself, so no authority is asked.
EVERYTHING = """COMPOSE_PROFILES=vault,s3,tls
SOIT_VAULT_URL=http://vault:8200
SOIT_STORAGE_URL=s3://soit?endpoint=http://s3:8333
SOIT_PUBLIC_URL=https://localhost:8443/
"""


def sql(stack, query):
    return stack["postgres"].run("psql", "-U", "postgres", "-Atc", query, "soit", expect=0).stdout.strip()


def address_of(api):
    return next(one for one in api.all("/me/sessions") if one["current"])["address"]


@pytest.mark.lengthy
def test_up_alone_leads_to_a_sign_in_and_a_finished_run(tmp_path, model, shop):
    with Stack(FAR_SIDES) as stack:
        stack.up()
        url, tls = visits.way_in(stack, "local", "9443")
        [password] = map(str.strip, stack.follow(documented("cd deploy"), tmp_path))
        stack.follow(documented("root.crt"), tmp_path)
        assert (
            ssl.create_default_context(cafile=tmp_path / "soit-local.crt").get_ca_certs()
            == tls.get_ca_certs()
        )
        plain = f"http://127.0.0.1:{stack.ports['9080']}"

        assert "Strict-Transport-Security" not in visits.open_the_console(url, tls, password).headers
        furnish(api := visits.sign_in(url, tls, password), shop, model)
        visits.watch_a_run(api, tls, model, shop)

        assert address_of(visits.sign_in(plain, False, password)) == "127.0.0.7"
        from_own_proxy = {"X-Forwarded-For": "203.0.113.9", "X-Forwarded-Proto": "https"}
        assert address_of(visits.sign_in(plain, False, password, **from_own_proxy)) == "203.0.113.9"
        browsing = http_client(plain).get("/console/", headers={"Sec-Fetch-Mode": "navigate"})
        assert browsing.headers["Location"] == f"{url}/console/"

        token = {"Authorization": f"Bearer {stack.key('SOIT_METRICS_TOKEN')}"}
        for port in ("9200", "9201", "9202"):
            scraper = http_client(f"http://127.0.0.1:{stack.ports[port]}")
            assert [scraper.get("/metrics", headers=one).status_code for one in ({}, token)] == [401, 200]

        assert sql(stack, "SELECT count(*) FROM pg_extension WHERE extname = 'vector'") == "1"
        assert sql(stack, "SELECT rolsuper FROM pg_roles WHERE rolname = 'soit'") == "f"
        for role in ("soit", "postgres"):
            assert stack["postgres"].run("psql", "-wlh", "127.0.0.1", "-U", role, "soit").returncode == 2
        assert "NOAUTH" in stack["redis"].run("redis-cli", "-p", "6379", "ping").stdout

        logs = "".join(container.log for container in stack.containers.values())
        assert [
            file.name for file in stack.volume("keys").glob("[!p]*") if file.read_text().strip() in logs
        ] == []
        assert stack.key("postgres-password") not in logs
        assert "Traceback" not in logs

        stack["postgres"].stop()
        assert [stack.is_healthy(name) for name in ("postgres", "web")] == [False, False]


@pytest.mark.vault
@pytest.mark.s3
@pytest.mark.lengthy
def test_with_every_profile_secrets_and_files_outlast_a_stop_and_a_crash(model, shop):
    with Stack(EVERYTHING + FAR_SIDES) as stack:
        stack.up()
        (url, tls), password = visits.way_in(stack, "proxy", "8443"), stack.key("SOIT_ADMIN_PASSWORD")

        assert "Strict-Transport-Security" in visits.open_the_console(url, tls, password).headers
        api = visits.sign_in(url, tls, password, **{"X-Forwarded-For": "203.0.113.9"})
        assert address_of(api) == "127.0.0.7"
        assert api.send("GET", f"{url}/metrics").status_code == 404
        unsafe = http_client(f"http://localhost:{stack.ports['8080']}").get("/console/")
        assert unsafe.headers["Location"] == "https://localhost/console/"
        furnish(api, shop, model)
        visits.watch_a_run(api, tls, model, shop)
        model.will(openai.says(visits.LONG_TEXT))
        long_run = api.run()
        stack["web"].run("soit", "check", expect=0)

        assert sql(stack, "SELECT count(*) FROM secrets_secret WHERE vault_version > 0") == "2"
        assert [file for file in stack.volume("data").rglob("*") if file.is_file()] == []
        bucket = http_client(f"http://127.0.0.1:{stack.ports['8333']}")
        assert {bucket.get("/soit").status_code, bucket.put("/soit/file", content="x").status_code} == {403}

        def all_is_still_there():
            visits.watch_a_run(api, tls, model, shop)
            assert api.get(f"/runs/{long_run['id']}")["output"] == visits.LONG_TEXT
            assert api.record(long_run)["artifacts"]

        assert stack.stop() == dict.fromkeys(stack.services, 0)
        assert [port for port in stack.ports.values() if is_listening(port)] == []
        assert not any(stack.is_healthy(name) for name, one in stack.services.items() if "healthcheck" in one)
        stack.up()
        visits.way_in(stack, "proxy", "8443")
        all_is_still_there()

        # After a reboot, Docker starts each container by itself, in no order, and no step that has ended.
        lasting = [name for name, service in stack.services.items() if service["restart"] != "no"]
        for name in lasting:
            stack[name].kill()
        eventually(lambda: not any(map(is_listening, stack.ports.values())))
        for name in lasting:
            stack.start(name)
        for name in set(lasting) - {"proxy"}:
            stack[name].until(lambda name=name: stack.is_healthy(name))
        visits.way_in(stack, "proxy", "8443")
        all_is_still_there()

        noted = re.findall(r"(?:Key 1|Token): (\S+)", (stack.volume("unseal") / "init").read_text())
        secrets = [*noted, SHOP_TOKEN, stack.key("vault-secret-id"), stack.key("s3-password")]
        logs = "".join(container.log for container in stack.containers.values())
        assert (len(noted), [secret for secret in secrets if secret in logs]) == (2, [])


@pytest.mark.vault
@pytest.mark.lengthy
def test_a_vault_whose_key_is_gone_stops_and_keeps_its_data():
    with Stack(EVERYTHING) as stack:
        stack.up("keys", "vault")
        stack["vault"].stop()
        key = (stack.volume("unseal") / "init").rename(stack.folder / "init")

        stack.start("vault")

        assert stack["vault"].process.wait(60) == 1
        assert "Put the file init back" in stack["vault"].log
        key.rename(stack.volume("unseal") / "init")
        stack.up("vault")


def test_keys_that_are_put_in_the_volume_outlast_the_next_start(tmp_path):
    generate_keys(tmp_path / "own")
    trusted = shutil.copy(tmp_path / "own/SOIT_PLUGIN_KEYS", tmp_path / "trusted.pem")
    with Stack() as stack:
        stack.up("keys")
        before = {name: stack.key(name) for name in ("SOIT_ENCRYPTION_KEYS", "SOIT_DATABASE_URL")}

        stack.follow(documented("trusted.pem"), tmp_path)
        stack.follow(documented(">plugin-key.pem"), tmp_path)
        stack.up("keys")

        assert "PRIVATE" in (tmp_path / "plugin-key.pem").read_text()
        assert list(stack.folder.rglob("plugin-key.pem")) == []
        assert stack.key("SOIT_PLUGIN_KEYS") == trusted.read_text().strip()
        assert {name: stack.key(name) for name in before} == before


@pytest.mark.parametrize(
    ("profile", "service", "line"),
    [
        ("vault", "vault", "SOIT_VAULT_URL=http://vault:8200"),
        ("s3", "s3", "SOIT_STORAGE_URL=s3://soit?endpoint=http://s3:8333"),
        ("tls", "proxy", "SOIT_PUBLIC_URL=https://soit.example.com"),
    ],
)
def test_a_profile_that_nothing_would_use_stops_and_names_the_missing_line(profile, service, line):
    with Stack(f"COMPOSE_PROFILES={profile}\n") as stack:
        stack.start(service)

        assert stack[service].process.wait(30) != 0
        assert stack[service].here(line) in stack[service].log
        assert line in (ROOT / "docs/guides/operate/deploy.md").read_text()
