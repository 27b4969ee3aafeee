"""Reads a tool's result from the model request in which its client reported it."""

from collections.abc import Sequence
from contextlib import suppress

from apps.core.errors import SoitError
from apps.ledger.models import Report, Run
from apps.ledger.storage import content, outlines
from apps.ledger.storage.content import Contents
from apps.llm.response_fields import object_of
from apps.llm.targets.routes import protocol_of_route


def result_in_request(request: Run, row: Report, contents: Contents) -> str | None:
    """Reads only the one message, since a request may have a long history. None if that is gone."""
    return results_in_requests([(request, row)], contents).get(row.id)


def results_in_requests(reports: Sequence[tuple[Run, Report]], contents: Contents) -> dict[str, str]:
    """The same for many reports at once, by the report's id. Those that are gone are left out."""
    found = []
    for request, row in reports:
        if (stored := contents.row(request.id, request.input_digest)) is not None:
            with suppress(SoitError):
                found.append((request.conversation_id or "", content.read_stored(request, stored), row))
    parts = outlines.parts_at([(conversation, outline, [row.part]) for conversation, outline, row in found])
    return {
        row.id: protocol.view(object_of(part[row.part])).tool_results[row.position].text
        for (_, outline, row), part in zip(found, parts, strict=True)
        if part and (protocol := protocol_of_route(outline["envelope"]))
    }
