"""The MCP SDK's own client, given nothing but the address."""

import asyncio
from functools import partial

import httpx2
import pytest
from django.utils import timezone
from mcp import Client
from mcp.client.auth import OAuthClientProvider
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import AuthorizationCodeResult, OAuthClientMetadata

from apps.accounts.models import AccessToken
from tests.support.apps import CALLBACK, answer, query_of

new_http = partial(httpx2.AsyncClient, trust_env=False, timeout=60)


def in_a_browser(pages, asked):
    def visit(address):
        asked.append(address)
        there = pages.http.get(address).headers["Location"]
        pages.http.get(answer(pages, there).headers["Location"])

    async def open_url(address):
        asyncio.get_running_loop().run_in_executor(None, visit, address)

    return BrowserAuth("Notebook", open_url=open_url, http_client_factory=new_http)


class Storage:
    tokens = client = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.client

    async def set_client_info(self, client):
        self.client = client


def with_the_older_provider(pages, asked, url, method):
    async def redirect(address):
        asked.append((await asyncio.to_thread(answer, pages, address)).headers["Location"])

    async def callback():
        return AuthorizationCodeResult(**query_of(asked[-1]))

    metadata = OAuthClientMetadata(redirect_uris=[CALLBACK], token_endpoint_auth_method=method)
    return OAuthClientProvider(url, metadata, Storage(), redirect, callback)


@pytest.mark.filterwarnings("ignore:.*OAuthClientProvider")
@pytest.mark.parametrize("way", ["browser", "none", "client_secret_basic", "client_secret_post"])
def test_it_signs_in_and_calls_a_tool_with_no_key_and_renews_its_token(server, workspace, shop, way):
    member, url, asked = workspace.member("dev"), f"{server}/mcp", []
    pages = member.pages
    auth = in_a_browser(pages, asked) if way == "browser" else with_the_older_provider(pages, asked, url, way)
    tokens = AccessToken.objects.filter(sign_in__user=member.user)

    async def call_twice():
        async with (
            new_http(auth=auth) as http,
            Client(streamable_http_client(url, http_client=http)) as client,
        ):
            first = await client.call_tool("lookup", {"order": "7"})
            assert await asyncio.to_thread(tokens.update, expires_at=timezone.now()) == 1
            return first, await client.call_tool("lookup", {"order": "8"})

    results = asyncio.run(asyncio.wait_for(call_twice(), 60))

    assert ([result.is_error for result in results], len(shop.received), len(asked)) == ([False] * 2, 2, 1)
    assert {run["principal"] for run in workspace.owner.all("/runs")} == {member.email}
    assert workspace.owner.all("/api-keys") == []
