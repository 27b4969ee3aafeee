"""A tool's stored result, with and without the bytes of its files.

An HTTP tool's file is the whole result. An MCP tool's files are in its blocks.
"""

from base64 import b64encode
from typing import Any

from apps.core.limits import MAX_RESULT_FILES
from apps.ledger.models import Run
from apps.ledger.storage import run_files
from apps.ledger.storage.run_files import Reference, is_reference
from apps.tools.mcp import results as mcp

_BYTES, _TEXT = "content_base64", "text"


def has_files(result: Any) -> bool:
    """A quick test for whether `with_bytes` has anything to change."""
    result, meta = mcp.apart_from_meta(result)
    in_blocks = sum(1 for block in mcp.blocks_in(result) or () if mcp.file_of(block))
    return bool(meta) or is_reference(result) or 0 < in_blocks <= MAX_RESULT_FILES


def may_have_files(as_json: str) -> bool:
    """A test of a result's JSON, which is much quicker than walking the result."""
    return '"file_id"' in as_json or f'"{mcp.CONTENT}"' in as_json


def files_in(result: Any) -> list[Reference]:
    """The files to show with a result. A tool's JSON could name any number, and each must be looked up."""
    return run_files.references_in(result)[:MAX_RESULT_FILES]


def with_bytes(run: Run, result: Any) -> Any:
    """The result for a program: each file's bytes are in it, as base64."""
    result, _ = mcp.apart_from_meta(result)
    if is_reference(result) and (file := run_files.load(run, result["file_id"])):
        text = (run_files.load_text(run, file.id) or {}).get("text")
        return {**result, _BYTES: b64encode(file.data).decode(), **({_TEXT: text} if text else {})}
    if (blocks := mcp.blocks_in(result)) is None or not has_files(result):
        return result
    files = [(one := mcp.file_of(block)) and run_files.load(run, one["file_id"]) for block in blocks]
    pairs = zip(blocks, files, strict=True)
    return {**result, mcp.CONTENT: [mcp.with_bytes(block, file) if file else block for block, file in pairs]}


def without_bytes(result: Any) -> Any:
    """The result for a reader, or for a model, which is shown the files by themselves.

    A workflow's output may have its tools' results at any depth.
    """
    if mcp.blocks_in(result) is not None:
        blocks = [
            block if mcp.file_of(block) else mcp.without_bytes(block, "[not shown]")
            for block in result[mcp.CONTENT]
        ]
        result = {**result, mcp.CONTENT: blocks}
    return _only_references(result)


def parts_to_read(result: Any) -> dict[str, Any]:
    """What a person is to read of a result whose files are shown: its `text`, its `data`, both or neither."""
    result, _ = mcp.apart_from_meta(result)
    if is_reference(result):
        return {}
    blocks = mcp.blocks_in(result)
    if blocks is None and not (isinstance(result, dict) and isinstance(result.get(mcp.TEXTS), list)):
        return {"data": _only_references(result)}
    content, data = mcp.as_sent(result) if blocks is None else (blocks, result.get(mcp.STRUCTURED))
    text = "\n\n".join(mcp.in_words(block) for block in content if not mcp.file_of(block))
    return {**({"text": text} if text else {}), **({} if data is None else {"data": data})}


def beside_its_files(result: Any) -> Any:
    """`parts_to_read` as one value, which is None if there are none."""
    parts = parts_to_read(result)
    return parts if len(parts) > 1 else next(iter(parts.values()), None)


def _only_references(value: Any) -> Any:
    if isinstance(value, list):
        return [_only_references(item) if isinstance(item, dict | list) else item for item in value]
    if not isinstance(value, dict):
        return value
    if is_reference(value):
        return {name: item for name, item in value.items() if name not in (_BYTES, _TEXT)}
    if mcp.file_of(value):
        value = mcp.without_bytes(value)
    return {name: _only_references(item) for name, item in value.items()}
