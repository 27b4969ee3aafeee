"""Writes a call's outcome as an MCP result, with each file whole in a block of its own."""

from base64 import b64encode
from typing import Any

from django.conf import settings

from apps.core.errors import Code, SoitError
from apps.gateway import errors
from apps.ledger.models import Run
from apps.ledger.outcomes import Outcome
from apps.ledger.storage import run_files
from apps.tools import results
from apps.tools.mcp.results import META, apart_from_meta, as_sent, text_block
from apps.tools.mcp.transport import Message

_NEXT_STEPS = {
    Code.APPROVAL_REQUIRED: "An approver can decide at {link}",
    Code.TOOL_CALL_IN_DOUBT: "See {link}",
    Code.INPUT_REQUIRED: "A person can answer at {link} and then the same call gets the result.",
}


def of_outcome(run: Run, outcome: Outcome, *, ref: str, is_modern: bool) -> Message:
    def parts_of(value: Any) -> tuple[list[Message], Any]:
        return _as_its_server_sent(run, value) if ref.startswith("mcp_tool:") else _parts_of(run, value)

    if (error := outcome.error) is None:
        content, structured = parts_of(outcome.result)
        result: Message = {"content": content, "isError": False}
        _, meta = apart_from_meta(outcome.result)
    else:
        body = error.details.get("body")
        content, structured = parts_of(body) if body else ([], None)
        content += _blocks_of_files(run, error.details.get("files"))
        result, meta = of_error(error, content), error.details.get(META, {})
    if meta and isinstance(meta, dict) and ref.startswith("mcp_tool:"):
        result["_meta"] = {**meta, **result.get("_meta", {})}
    # Only an MCP server's own is passed on with an error, or if it is not an object, which needs 2026-07-28.
    is_passed_on = ref.startswith("mcp_tool:") and "status" not in (error.details if error else ())
    if isinstance(structured, dict):
        is_given = is_passed_on or error is None
    else:
        is_given = is_passed_on and is_modern and structured is not None
    return {**result, "structuredContent": structured} if is_given else result


def of_error(error: SoitError, said: list[Message] | None = None) -> Message:
    """`said` is the upstream's answer, if it has been put into blocks."""
    message = "The tool asks for input." if error.code is Code.INPUT_REQUIRED else error.message
    next_step = _NEXT_STEPS[error.code].format(link=link) if (link := errors.link_for(error)) else ""
    if said is None:
        said = [text_block(body)] if (body := error.details.get("body")) else []
    return {
        "content": [text_block(f"{error.code}: {message} {next_step}".strip()), *said],
        "isError": True,
        "_meta": {"soit/error": {**error.as_json(), **({"url": link} if link else {})}},
    }


def _as_its_server_sent(run: Run, value: Any) -> tuple[list[Message], Any]:
    content, structured = as_sent(results.with_bytes(run, value))
    return [*content, *_warnings_in(value)], structured


def _parts_of(run: Run, value: Any) -> tuple[list[Message], Any]:
    if not (files := _blocks_of_files(run, value)):
        return [text_block(value)], value
    if run_files.is_reference(value):
        return files, None
    return [text_block(results.without_bytes(value)), *files], value


def _blocks_of_files(run: Run, value: Any) -> list[Message]:
    files = (run_files.load(run, one["file_id"]) for one in results.files_in(value))
    return [*(_block_of(run, file) for file in files if file), *_warnings_in(value)]


def _warnings_in(value: Any) -> list[Message]:
    references: Any = results.files_in(value)
    return [text_block(f"{one['name']}: {one['warning']}") for one in references if "warning" in one]


def _block_of(run: Run, file: run_files.File) -> Message:
    data = b64encode(file.data).decode()
    if picture := run_files.picture_type(file.data):
        return {"type": "image", "data": data, "mimeType": picture}
    if file.media_type.startswith("audio/"):
        return {"type": "audio", "data": data, "mimeType": file.media_type}
    uri = f"{settings.SOIT_PUBLIC_URL}/api/v1/runs/{run.id}/files/{file.id}"
    resource = {"uri": uri, "mimeType": file.media_type, "blob": data}
    return {"type": "resource", "resource": resource, "_meta": {"soit/name": file.name}}
