"""A tool's result, and its requests for input, in the form in which they are stored.

A result is as plain as it can be without losing a part. A block's bytes are kept as a file of the run, and
the block has that file's reference under `FILE`.
"""

import json
import mimetypes
from base64 import b64decode, b64encode
from typing import Any
from urllib.parse import unquote

from rest_framework.serializers import ValidationError

from apps.core.data.documents import read_loosely
from apps.ledger.storage.run_files import File, is_reference
from apps.secrets.streams import SCRUBBED
from apps.tools.mcp.transport import ELICIT, Message
from apps.tools.schemas.validation import InputSchema

CONTENT, TEXTS, STRUCTURED, FILE = "mcp_content", "mcp_text", "structured", "file"
#: A result that came with `_meta` is stored as an object of these two.
RESULT, META = "mcp_result", "mcp_meta"
#: These keys of `_meta` describe one connection, and not the result.
_OF_THE_CONNECTION = ("io.modelcontextprotocol/", "soit/", "progressToken")


def meta_of(result: Message) -> Message:
    meta = given if isinstance(given := result.get("_meta"), dict) else {}
    return {name: value for name, value in meta.items() if not name.startswith(_OF_THE_CONNECTION)}


def with_meta(value: Any, meta: Message) -> Any:
    return {RESULT: value, META: meta} if meta else value


def apart_from_meta(result: Any) -> tuple[Any, Message]:
    """`_meta` is for the calling program. A model, a rule and a workflow read the result without it."""
    if isinstance(result, dict) and result.keys() == {RESULT, META} and isinstance(result[META], dict):
        return result[RESULT], result[META]
    return result, {}


def without_meta(stored: Any) -> Any:
    """A step's stored result or error, as a model or a person is to read it."""
    if isinstance(stored, dict) and isinstance(details := stored.get("details"), dict) and META in details:
        return {**stored, "details": {name: one for name, one in details.items() if name != META}}
    return apart_from_meta(stored)[0]


def stored(result: Message) -> tuple[Any, list[File]]:
    """The result to store, and the files that it refers to."""
    given, structured = result.get("content"), result.get("structuredContent")
    # A server written by hand may leave out the list, or a text's block.
    parts = given if isinstance(given, list) else [given]
    blocks = [one if isinstance(one, dict) else text_block(one) for one in parts if one is not None]
    has_our_keys = isinstance(structured, dict) and not structured.keys().isdisjoint([CONTENT, TEXTS, META])
    if all(block.get("type") == "text" for block in blocks) and not has_our_keys:
        texts = [text_block(block.get("text", ""))["text"] for block in blocks]
        if structured is None:
            return "\n".join(texts), []
        if _only_repeat(texts, structured):
            return structured, []
        if isinstance(structured, dict):
            return {**structured, TEXTS: texts}, []
    pairs = [_apart_from_its_file(block) for block in blocks]
    value = {
        CONTENT: [block for block, _ in pairs],
        **({} if structured is None else {STRUCTURED: structured}),
    }
    return value, [file for _, file in pairs if file]


def as_sent(result: Any) -> tuple[list[Message], Any]:
    """The content and the structured content of a stored result, whose blocks have their bytes."""
    if isinstance(result, str):
        return [text_block(result)], None
    if blocks_in(result) is not None:
        blocks = [
            {name: value for name, value in block.items() if name != FILE or not file_of(block)}
            for block in blocks_in(result) or ()
        ]
        return blocks, result.get(STRUCTURED)
    if isinstance(result, dict) and isinstance(texts := result.get(TEXTS), list):
        return list(map(text_block, texts)), {name: one for name, one in result.items() if name != TEXTS}
    return [text_block(text if isinstance(text := _unwrapped(result), str) else result)], result


def text_block(value: Any) -> Message:
    return {
        "type": "text",
        "text": value if isinstance(value, str) else json.dumps(value, ensure_ascii=False),
    }


def blocks_in(result: Any) -> list[Message] | None:
    blocks = result.get(CONTENT) if isinstance(result, dict) else None
    return [block for block in blocks if isinstance(block, dict)] if isinstance(blocks, list) else None


def file_of(block: Any) -> Any:
    """The reference of the file that has a block's bytes, or None."""
    return block[FILE] if isinstance(block, dict) and is_reference(block.get(FILE)) else None


def with_bytes(block: Message, file: File) -> Message:
    encoded = b64encode(file.data).decode()
    # With a warning, the file is a text that stands in for what the server sent.
    changed = {"mimeType": file.media_type} if "warning" in block[FILE] else {}
    if isinstance(resource := block.get("resource"), dict):
        return {**block, "resource": {**resource, **changed, "blob": encoded}}
    return {**block, **changed, "data": encoded}


def without_bytes(block: Any, cover: str = "") -> Any:
    """The block with its bytes left out, or with `cover` in their place."""
    if not isinstance(block, dict):
        return block
    return {
        name: cover
        if name in ("data", "blob")
        else without_bytes(value, cover)
        if name == "resource"
        else value
        for name, value in block.items()
        if cover or name not in ("data", "blob")
    }


def in_words(block: Message) -> str:
    """A block that has no kept file, for a person to read."""
    holder = resource if isinstance(resource := block.get("resource"), dict) else block
    said = [holder.get(name) for name in ("title", "name", "description", "uri", "text")]
    lines = [one for one in said if one and isinstance(one, str)]
    return "\n".join(lines) if lines or block.get("type") == "text" else f"[{block.get('type')}, not shown]"


def _only_repeat(texts: list[str], structured: Any) -> bool:
    """Whether the texts are the structured content again, which servers add for older clients."""
    said = [text for text in texts if text.strip()]
    inner = _unwrapped(structured)
    return not said or any(
        len(values) == len(said) and all(map(_spells, said, values))
        for values in ([structured], [inner], inner if isinstance(inner, list) else [])
    )


def _spells(text: str, value: Any) -> bool:
    return text == value or (value is not None and read_loosely(text) == value)


def _unwrapped(structured: Any) -> Any:
    """The Python SDK puts a value that is not an object under `result`."""
    return (
        structured["result"]
        if isinstance(structured, dict) and list(structured) == ["result"]
        else structured
    )


def _apart_from_its_file(block: Message) -> tuple[Message, File | None]:
    resource = block.get("resource")
    holder, field = (resource, "blob") if isinstance(resource, dict) else (block, "data")
    if not isinstance(encoded := holder.get(field), str):
        return block, None
    kind, media_type = str(block.get("type")), str(holder.get("mimeType", ""))
    if SCRUBBED in encoded:
        return text_block(f"[This {kind} held a secret that could not be removed, so it is not kept.]"), None
    letters = "".join(encoded.split()).rstrip("=")
    try:
        data = b64decode(letters + "=" * (-len(letters) % 4), b"-_", validate=True)
    except ValueError:
        return block, None
    name = unquote(str(holder.get("uri", "")).partition("?")[0].rpartition("/")[2])
    file = File.of(name or kind + (mimetypes.guess_extension(media_type) or ""), media_type, data)
    return {**without_bytes(block), FILE: file.reference}, file


def ask_in(request: Any) -> dict[str, Any] | None:
    """The message and schema of a server's request, or None unless it is a form for a person."""
    params = request.get("params") if isinstance(request, dict) and request.get("method") == ELICIT else None
    if not isinstance(params, dict) or params.get("mode", "form") != "form":
        return None
    try:
        schema = InputSchema().run_validation(params.get("requestedSchema") or {"type": "object"})
    except ValidationError:
        return None
    return {"message": str(params.get("message", "")), "schema": schema}


def response_to(answer: Any) -> Message:
    return {"action": "decline"} if answer is None else {"action": "accept", "content": answer}
