"""Loads LiteLLM, which here only translates. It is given no key and no way to send: our own client sends.

Importing it takes seconds and some 240 MB, so that happens on first use, and never on the event loop.
"""

import asyncio
import logging
import os
import threading
import warnings
from functools import cache
from typing import Any, NoReturn

import httpx

# Without these it downloads tables and images by itself, and reads a .env file.
_SWITCHES = {
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_MODE": "PRODUCTION",
    "LITELLM_RUST": "false",
    "MAX_IMAGE_URL_DOWNLOAD_SIZE_MB": "0",
}
_loaded = threading.Event()
_turn = asyncio.Lock()


async def load() -> None:
    if not _loaded.is_set():
        async with _turn:
            await asyncio.to_thread(litellm)


@cache
def litellm() -> Any:
    os.environ.update(_SWITCHES)
    warnings.filterwarnings("ignore", ".*`ReadOnly` qualifier")
    import litellm
    from litellm.llms.bedrock.chat import converse_transformation, invoke_handler  # noqa: F401
    from litellm.llms.custom_httpx.http_handler import AsyncHTTPHandler, HTTPHandler
    from litellm.llms.vertex_ai.gemini import transformation, vertex_and_google_ai_studio_gemini  # noqa: F401

    nowhere: dict[str, Any] = {"transport": httpx.MockTransport(_refuse), "trust_env": False}
    HTTPHandler.create_client = lambda *_, **__: httpx.Client(**nowhere)
    AsyncHTTPHandler.create_client = lambda *_, **__: httpx.AsyncClient(**nowhere)
    litellm.client_session, litellm.aclient_session = httpx.Client(**nowhere), httpx.AsyncClient(**nowhere)
    litellm.disable_hf_tokenizer_download = litellm.suppress_debug_info = True
    # Its log quotes what providers send, before that is scrubbed.
    logging.getLogger("LiteLLM").disabled = True
    _loaded.set()
    return litellm


def _refuse(request: httpx.Request) -> NoReturn:
    raise PermissionError("LiteLLM may not send requests.")
