"""What a run reads beyond its version and input, fixed when it is created so that a replay sees the same."""

from typing import Any

from apps.agents.aliases import aliases_for
from apps.ledger.models import Run
from apps.tools.models import Tool

#: How many of a thread's earlier runs a model is reminded of.
HISTORY_RUNS = 100


def pin(run: Run) -> dict[str, Any]:
    assert run.version is not None
    allowed = run.version.allowlist
    found = {
        tool.ref: tool for tool in Tool.objects.filter(name__in=[ref.rpartition(":")[2] for ref in allowed])
    }
    tools = [found[ref] for ref in allowed if ref in found]
    aliases = aliases_for({tool.ref: tool.name for tool in tools})
    earlier = (
        run.thread.runs.order_by("-id").values_list("id", flat=True)[:HISTORY_RUNS] if run.thread else []
    )
    return {
        "history": sorted(earlier),
        "tools": [
            {
                "ref": tool.ref,
                "name": aliases[tool.ref],
                "description": tool.description,
                "parameters": tool.input_schema,
            }
            for tool in tools
        ],
    }
