"""Reads a tool's result from the model request in which its client reported it."""

from apps.core.data import cache_marks
from apps.core.errors import SoitError
from apps.ledger.models import Report, Run
from apps.ledger.storage import content, outlines
from apps.ledger.storage.content import Contents
from apps.llm.response_fields import object_of
from apps.llm.targets.routes import protocol_of_route


def result_in_request(request: Run, row: Report, contents: Contents) -> str | None:
    """Reads only the one message, since a request may have a long history. None if that is gone."""
    if (stored := contents.row(request.id, request.input_digest)) is None:
        return None
    try:
        outline = content.read_stored(request, stored)
    except SoitError:
        return None
    part = outlines.part_from(outline, request.conversation_id or "", row.part)
    if part is None or (protocol := protocol_of_route(outline["envelope"])) is None:
        return None
    return protocol.view(object_of(cache_marks.as_message(part))).tool_results[row.position].text
