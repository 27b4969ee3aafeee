"""What a case keeps of a run's calls."""

from typing import Any

from apps.core.data.redaction import redact
from apps.core.data.text import clip, storable
from apps.ledger.models import CLIENT_TOOL_PREFIX, Step
from apps.ledger.statuses import Status
from apps.ledger.storage.content import Contents
from apps.tools import results
from apps.workflows.models import KIND as WORKFLOW


def recording_of(step: Step, contents: Contents) -> dict[str, Any] | None:
    """Returns a recording of what an upstream tool or a person answered in this step, if either did.

    Models, skills and documents are not recorded, because they are what a case tests.
    """
    if step.refused_at or step.status not in (Status.SUCCEEDED, Status.FAILED):
        return None
    if step.target == "node:input":
        which: dict[str, Any] = {"node": step.key}
    elif step.target.startswith(("tool:", "mcp_tool:")) and not step.target.startswith(CLIENT_TOOL_PREFIX):
        arguments = contents.value(step.run_id, step.input_digest)
        # Redacted arguments would never match a real call, so leave them out.
        which = {"tool": step.target, **({"arguments": arguments} if redact(arguments) == arguments else {})}
    else:
        return None
    output = redact(contents.value(step.run_id, step.output_digest))
    if step.status == Status.FAILED:
        return {**which, "error": clip(storable(output["message"]), 4000)}
    # A case's run has none of this run's files, and a workflow's templates may read their bytes.
    is_read = results.has_files(output) and step.run.mode == WORKFLOW
    return {**which, "result": redact(results.with_bytes(step.run, output)) if is_read else output}
