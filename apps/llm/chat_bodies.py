"""From a request in OpenAI's chat format to the body that a model's provider takes."""

import asyncio
import copy
from typing import Any

from apps.core.text import map_text, well_formed
from apps.ledger.outcomes import Ending
from apps.llm import argument_names, failures
from apps.llm.dialects import dialect_of
from apps.llm.models import Model
from apps.llm.tool_schemas import portable

#: For a model that does not have the level that was asked for.
_NEAREST_EFFORT = {"xhigh": "high", "none": "minimal", "minimal": "low"}


async def body_for(model: Model, arguments: Any) -> tuple[dict[str, Any], argument_names.StandIns]:
    # This also makes a copy, which translating may change.
    dialect, request = dialect_of(model), map_text(arguments, well_formed)
    for tool in request.get("tools", []):
        tool["function"]["parameters"] = portable(tool["function"]["parameters"])
    stand_ins = argument_names.replace_in(request) if dialect.limits_argument_names else {}
    if dialect.uses_litellm:
        return await asyncio.to_thread(_translate, model, request), stand_ins
    return dialect.chat_body(request), stand_ins


def _translate(model: Model, request: dict[str, Any]) -> dict[str, Any]:
    try:
        return dialect_of(model).chat_body(copy.deepcopy(request))
    except Exception as error:
        if nearest := _NEAREST_EFFORT.get(request.get("reasoning_effort", "")):
            return _translate(model, {**request, "reasoning_effort": nearest})
        raise failures.broken(model, Ending.REJECTED, "has no form for this request.", str(error)) from None
