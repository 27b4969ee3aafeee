"""Connections that are shared, against a server that writes the bytes that it is given."""

import asyncio
import re
from contextlib import asynccontextmanager, suppress
from ipaddress import ip_address

import httpx
import pytest
import uvloop

from apps.core.scope import in_workspace
from apps.egress.client import Progress, open_client
from apps.egress.guard import Route
from apps.egress.keepalive import BUFFER_BYTES
from apps.egress.urls import destination_of
from apps.egress.verdicts import Verdict
from apps.secrets.resolver import NOTHING

OK = b"HTTP/1.1 200 OK\r\n"
HELLO = OK + b"Content-Length: 5\r\n\r\nhello"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
HANG_UP = None


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def run(request):
    return request.param


class Server:
    """Each answer is a list of things to write."""

    def __init__(self, answers):
        self.answers, self.received, self.connections, self.written = list(answers), [], 0, 0
        self.open = set()

    async def serve(self, reader, writer):
        self.connections += 1
        self.open.add(writer)
        with suppress(OSError, asyncio.IncompleteReadError):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                length = re.search(rb"Content-Length: (\d+)", head)
                self.received.append(head + await reader.readexactly(int(length[1]) if length else 0))
                for piece in self.answers.pop(0):
                    if piece is HANG_UP:
                        return writer.close()
                    writer.write(piece)
                    await writer.drain()
                    self.written += len(piece)
                    await asyncio.sleep(0)
        self.open.discard(writer)
        return writer.close()

    @asynccontextmanager
    async def client(self, workspace="one", owner="", progress=None):
        route = Route(destination_of(self.url), (ip_address("127.0.0.1"),), Verdict.ALLOWED_PRIVATE)
        with in_workspace(workspace):
            async with open_client(
                route, progress or Progress(), fresh=False, owner=owner, scrubber=NOTHING.scrubber
            ) as client:
                yield client

    @asynccontextmanager
    async def stream(self, method="GET", workspace="one", owner="", progress=None, **options):
        async with (
            self.client(workspace, owner, progress) as client,
            client.stream(method, self.url, **options) as response,
        ):
            yield response

    async def body(self, *arguments, **options):
        async with self.stream(*arguments, **options) as response:
            return await response.aread()


async def serving(*answers):
    server = Server(answers)
    server.listener = await asyncio.start_server(server.serve, "127.0.0.1", 0)
    server.url = f"http://127.0.0.1:{server.listener.sockets[0].getsockname()[1]}/"
    return server


@pytest.mark.parametrize(
    ("answer", "is_kept"),
    [
        ([HELLO], True),
        ([bytes([byte]) for byte in HELLO], True),
        ([CHUNKED, b"2\r\nhe\r\n3;note\r\nllo\r\n0\r\nTrailer: x\r\n\r\n"], True),
        ([b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Hints\r\nContent-Encoding: gzip\r\n\r\n", HELLO], True),
        ([b"HTTP/1.1 200\nContent-Length: 5\n\nhello"], True),
        ([OK + b"Content-Length: 5\r\nContent-Length: 5\r\n\r\nhello"], True),
        ([OK + b"Note: one\r\n two\r\nContent-Length: 5\r\n\r\nhello"], True),
        ([OK + b"Connection: close\r\nContent-Length: 5\r\n\r\nhello"], False),
        ([b"HTTP/1.0 200 OK\r\n\r\nhel", b"lo", HANG_UP], False),
        ([HELLO, HANG_UP], False),
        ([HELLO + OK + b"Content-Length: 6\r\n\r\nforged"], False),
        ([HELLO + OK + b"Content-Len"], False),
        ([HELLO, OK + b"Content-Length: 6\r\n\r\nforged"], False),
    ],
)
def test_an_answer_is_read_whole_and_only_a_clean_connection_is_used_again(run, answer, is_kept):
    async def twice():
        server = await serving(answer, [HELLO])
        first = await server.body()
        await asyncio.sleep(0.05)
        return first, await server.body(), server.connections

    assert run(twice()) == (b"hello", b"hello", 1 if is_kept else 2)


@pytest.mark.parametrize(
    ("answer", "seen"),
    [
        ([HANG_UP], b""),
        ([b"SSH-2.0\r\n"], b""),
        ([HELLO[:-2], HANG_UP], b"hel"),
        ([CHUNKED + b"2\r\nhe\r\n", HANG_UP], b"he"),
        ([CHUNKED + b"2\r\nhe\r\nxyz\r\n"], b"he"),
        ([OK, b"Long: " + b"a" * 2 * BUFFER_BYTES], b""),
        ([b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: other\r\n\r\n"], b""),
    ],
)
def test_a_broken_answer_is_an_error_after_what_came_and_is_never_asked_for_again(run, answer, seen):
    async def on_a_used_connection():
        server, pieces, progress = await serving([HELLO], answer, [HELLO]), [], Progress()
        await server.body()

        async def read():
            async with server.stream(progress=progress) as response:
                async for piece in response.aiter_raw():
                    pieces.append(piece)

        with pytest.raises(httpx.TransportError):
            await read()
        assert (b"".join(pieces), len(server.received), progress.request_left) == (seen, 2, True)
        assert (await server.body(), server.connections) == (b"hello", 2)

    run(on_a_used_connection())


def test_an_answer_that_was_left_unread_never_reaches_the_next_caller(run):
    async def leave_early():
        server = await serving([CHUNKED + b"2\r\nhe\r\n"], [HELLO])
        async with server.stream():
            pass
        return await server.body(), server.connections

    assert run(leave_early()) == (b"hello", 2)


def test_no_connection_serves_two_workspaces_or_two_owners(run):
    async def by_turns():
        server = await serving(*[[HELLO]] * 6)
        for whose in [{}, {"workspace": "two"}, {"owner": "ada"}] * 2:
            await server.body(**whose)
        return server.connections

    assert run(by_turns()) == 3


def test_a_slow_reader_slows_the_server_down(run):
    megabyte, count = b"a" * 2**20, 64

    async def dawdle():
        server = await serving([OK + b"Content-Length: %d\r\n\r\n" % (count * 2**20), *[megabyte] * count])
        async with server.stream() as response:
            await asyncio.sleep(0.3)
            assert server.written < count * 2**20 / 2
            return sum([len(piece) async for piece in response.aiter_raw()])

    assert run(dawdle()) == count * 2**20


@pytest.mark.parametrize(
    "headers", [{"A": "b\r\nC: d"}, {"A": "b\nC: d"}, {"A": "b\0"}, {"A: b\r\nC": "d"}, {"A b": ""}]
)
def test_a_header_cannot_add_a_line(run, headers):
    async def attempt():
        server, progress = await serving(), Progress()
        with pytest.raises(httpx.LocalProtocolError):
            await server.body(headers=headers, progress=progress)
        return server.received, progress.request_left

    assert run(attempt()) == ([], False)


def test_a_request_is_held_back_if_its_last_check_fails_and_states_its_own_length(run):
    def refuse():
        raise LookupError

    async def attempts():
        server = await serving([HELLO])
        with pytest.raises(LookupError):
            await server.body(progress=Progress(refuse))
        await server.body(
            "POST", content=b"abc", headers={"Content-Length": "1", "Transfer-Encoding": "chunked"}
        )
        return server.received

    [received] = run(attempts())
    assert received.endswith(b"\r\nContent-Length: 3\r\n\r\nabc")
    assert (received.count(b"Content-Length"), received.count(b"chunked")) == (1, 0)


def test_a_functions_requests_at_once_leave_one_connection_and_its_own_timeout_holds(run):
    async def as_a_function():
        server = await serving(*[[HELLO]] * 10, [])
        async with server.client() as client:
            for _ in range(2):
                await asyncio.gather(*(client.for_others().get(server.url) for _ in range(5)))
            await asyncio.sleep(0.1)
            assert len(server.open) == 1
            with pytest.raises(httpx.ReadTimeout):
                await client.for_others().get(server.url, timeout=0.1)

    run(as_a_function())
