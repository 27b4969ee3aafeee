"""A small real chat model under llama.cpp: good for proving wire formats, and not for judgement."""

from contextlib import contextmanager
from pathlib import Path

from tests.support import programs
from tests.support.api import http_client
from tests.support.network import eventually, free_port, is_listening

_HERE = Path(__file__).parent
_WEIGHTS = _HERE.parents[1] / ".cache" / "smollm2.gguf"


@contextmanager
def serving():
    """Yields its host:port. The model's name there is `smol`."""
    program, port = programs.find("llama-server"), free_port()
    if not _WEIGHTS.exists():
        programs.unavailable("The local model is not downloaded. Run `make local-model`.")
    command = [
        program,
        "-m",
        _WEIGHTS,
        "--alias",
        "smol",
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "--offline",
        "--no-ui",
    ]
    options = ["-c", 4096, "--temp", 0, "--chat-template-file", _HERE / "tool_calls.jinja"]
    with programs.running([*command, *options]), http_client(f"http://127.0.0.1:{port}") as client:
        eventually(lambda: is_listening(port) and client.get("/health").is_success, 90)
        yield f"127.0.0.1:{port}"
