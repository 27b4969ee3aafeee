"""The real Claude Code and Codex, at their default settings, against the strict providers."""

import io
import json

import pytest

from tests.support.clouds import use_cloud
from tests.support.coding_clients import CodingClients
from tests.support.dialects import use
from tests.support.providers import Turn
from tests.support.providers.common import stream
from tests.support.upstream import Answer

pytestmark = pytest.mark.node

WORD = "marmalade"
TOO_LONG = {
    "anthropic": Answer(
        {
            "type": "error",
            "error": {
                "type": "invalid_request_error",
                "message": "prompt is too long: 1200000 tokens > 1000000 maximum",
            },
        },
        400,
    ),
    "openai": stream(
        [
            {"type": "response.created", "response": {"id": "resp_1", "output": []}},
            {
                "type": "response.failed",
                "response": {
                    "id": "resp_1",
                    "status": "failed",
                    "error": {
                        "code": "context_length_exceeded",
                        "message": "Your input exceeds the context window of this model.",
                    },
                },
            },
        ]
    ),
}


@pytest.fixture
def clients(api, key, tmp_path):
    made = CodingClients(api, key, tmp_path)
    (made.folder / "note.txt").write_text(f"The word is {WORD}.\n")
    return made


def serve(api, model, kind, name, *, as_itself=False):
    """Returns the name by which a client asks for it. By its own name, a client knows what it can do."""
    use(api, model, kind, model=name, price=None)
    model.default = Turn("Done.")
    if as_itself:
        api.post("/models", {"name": name, "provider": "local", "model": name})
    return name if as_itself else "fast"


def check_that_all_went_well(done, api, model):
    assert (done.returncode, model.refusals) == (0, []), done.stdout + done.stderr
    assert {(run["status"], run["cost_is_estimated"]) for run in api.all("/runs")} == {("succeeded", False)}


@pytest.mark.parametrize(
    ("kind", "name", "as_itself", "state"),
    [
        ("anthropic", "claude-sonnet-5-5", True, '"signature"'),
        ("anthropic", "claude-haiku-4-5", False, ""),
        ("openai", "gpt-6.2-sol", False, '"encrypted_content"'),
        ("gemini", "gemini-3.8-flash", False, '"thoughtSignature"'),
        ("deepseek", "deepseek-v4-pro", False, "I should think first."),
    ],
)
def test_claude_code_finishes_a_task(api, model, clients, kind, name, as_itself, state):
    asked_for = serve(api, model, kind, name, as_itself=as_itself)
    read = ("Read", {"file_path": str(clients.folder / "note.txt")})
    model.will(
        Turn("Let me look.", read), Turn("", ("Bash", {"command": "echo $((6 * 7))th"})), Turn("It is jam.")
    )

    done = clients.claude("What is the word?", "--allowedTools", "Bash", model=asked_for)

    check_that_all_went_well(done, api, model)
    last = model.received[-1].body.decode()
    assert (done.stdout.splitlines()[-1], len(model.received)) == ("It is jam.", 3)
    assert [one in last for one in (WORD, "42th", state, "soit:")] == [True, True, True, False]


@pytest.mark.parametrize("way", ["bedrock role", "vertex"])
def test_claude_code_finishes_a_task_through_a_cloud(api, model, issuer, clients, way):
    use_cloud(api, model, issuer, way, price=None, aliases=["claude-*"])
    model.will(
        Turn("Let me look.", ("Read", {"file_path": str(clients.folder / "note.txt")})), Turn("It is jam.")
    )

    done = clients.claude("What is the word?", "--model", "claude-sonnet-5-5")

    check_that_all_went_well(done, api, model)
    last = model.received[-1].body.decode()
    assert (done.stdout.splitlines()[-1], len(model.received)) == ("It is jam.", 2)
    assert [one in last for one in (WORD, '"signature"', '"cache_control"')] == [True] * 3


@pytest.mark.parametrize(
    ("kind", "name", "state"),
    [
        ("openai", "gpt-6.2-sol", '"encrypted_content":"'),
        ("anthropic", "claude-sonnet-5-5", '"signature"'),
        ("gemini", "gemini-3.8-flash", '"thoughtSignature"'),
        ("qwen", "qwen3.8-max", "I should think first."),
    ],
)
def test_codex_finishes_a_task(api, model, clients, kind, name, state):
    serve(api, model, kind, name)
    model.will(Turn("Let me look.", ("exec_command", {"cmd": "cat note.txt"})), Turn("It is jam."))

    done = clients.codex("What is the word?")

    check_that_all_went_well(done, api, model)
    last = model.received[-1].body.decode()
    assert (done.stdout.strip(), len(model.received)) == ("It is jam.", 2)
    assert [one in last for one in (WORD, state, "web_search", "soit:")] == [True, True, False, False]


@pytest.mark.parametrize("kind", ["openai", "anthropic"])
def test_codex_calls_a_custom_tool_in_a_namespace(api, model, clients, kind):
    """It gives OpenAI's newest models one tool that takes a program."""
    serve(api, model, kind, {"openai": "gpt-6.2-sol", "anthropic": "claude-sonnet-5-5"}[kind])
    api.post(
        "/models", {"name": "gpt-6.2-sol", "provider": "local", "model": api.get("/models/fast")["model"]}
    )
    program = 'text((await tools.exec_command({cmd: "cat note.txt"})).output)'
    call = ("functions.exec", program) if kind == "openai" else ("exec", {"input": program})
    sleep = "clock.sleep" if kind == "openai" else "clock__sleep"
    model.will(Turn("", call, (sleep, {"duration_ms": 1})), Turn("It is jam."))

    done = clients.codex("What is the word?", model="gpt-6.2-sol")

    check_that_all_went_well(done, api, model)
    last = model.received[-1].body.decode()
    assert (done.stdout.strip(), WORD in last, "unsupported" in last.partition(WORD)[2]) == (
        "It is jam.",
        True,
        False,
    )


def test_codex_hands_a_task_to_another_agent_on_a_translated_model(api, model, clients):
    serve(api, model, "anthropic", "claude-sonnet-5-5")
    api.post("/models", {"name": "gpt-6.2-sol", "provider": "local", "model": "claude-sonnet-5-5"})
    spawn = (
        "collaboration__spawn_agent",
        {"task_name": "helper", "message": "Find the word.", "fork_turns": "none"},
    )
    parent = iter([Turn("", spawn), Turn("", ("collaboration__wait_agent", {})), Turn("It is jam.")])
    model.default = lambda request: next(parent) if b"Delegate this." in request.body else Turn(WORD)

    done = clients.codex("Delegate this.", model="gpt-6.2-sol")

    check_that_all_went_well(done, api, model)
    [child] = [sent.body for sent in model.received if b"Delegate this." not in sent.body]
    assert (b"Find the word." in child, WORD.encode() in model.received[-1].body) == (True, True)


def test_codex_calls_a_governed_tool(api, model, shop, clients):
    serve(api, model, "anthropic", "claude-sonnet-5-5")
    model.will(Turn("", ("mcp__soit__lookup", {"order": "7"})))

    done = clients.codex("Where is order 7?")

    check_that_all_went_well(done, api, model)
    assert [request.path for request in shop.received] == ["/orders/7"]


def test_claude_code_shows_a_pdf_to_a_translated_model(api, model, clients):
    from reportlab.pdfgen.canvas import Canvas

    serve(api, model, "openai", "gpt-6.2-sol")
    page = Canvas(pdf := io.BytesIO())
    page.drawString(50, 700, WORD)
    page.save()
    (clients.folder / "note.pdf").write_bytes(pdf.getvalue())
    model.will(Turn("", ("Read", {"file_path": str(clients.folder / "note.pdf")})))

    check_that_all_went_well(clients.claude("Read it."), api, model)

    assert '"file_data":"data:application/pdf;base64,JVBER' in model.received[-1].body.decode()


@pytest.mark.parametrize(("kind", "name"), [("anthropic", "claude-sonnet-5-5"), ("openai", "gpt-6.2-sol")])
def test_claude_code_compacts_when_the_context_is_full(api, model, clients, kind, name):
    serve(api, model, kind, name)
    read = Turn("", ("Read", {"file_path": str(clients.folder / "note.txt")}))
    model.will(read, read, TOO_LONG[kind], Turn("<summary>We read the note.</summary>"), Turn("It is jam."))

    done = clients.claude("What is the word?")

    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "It is jam.")
    # It keeps its last turn, whose thinking is then stale.
    assert all("bound to a different conversation" in refusal for refusal in model.refusals)
    assert b"We read the note." in model.received[-1].body


@pytest.mark.parametrize(("kind", "name"), [("anthropic", "claude-sonnet-5-5"), ("openai", "gpt-6.2-sol")])
def test_codex_knows_when_the_context_is_full(api, model, clients, kind, name):
    serve(api, model, kind, name)
    model.will(TOO_LONG[kind])

    done = clients.codex("What is the word?")

    assert ("ran out of room in the model's context window" in done.stderr, len(model.received)) == (
        True,
        1,
    ), done.stderr


@pytest.mark.parametrize(
    ("fields", "tokens"),
    [({}, 128_000), ({"context_tokens": 200_000}, 200_000), ({"base_model": "gpt-6.2-sol"}, 922_000)],
)
def test_claude_code_is_told_the_size_of_the_context(api, model, clients, fields, tokens):
    api.patch("/models/fast", fields)

    done = clients.claude("Hello", "--output-format", "json")

    assert json.loads(done.stdout.splitlines()[-1])["modelUsage"]["fast"]["contextWindow"] == tokens
