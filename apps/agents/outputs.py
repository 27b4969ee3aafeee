"""What an agent with an `output_schema` is told, and how its answers are judged. No I/O."""

import re
from typing import Any

from apps.core.data.text import clip
from apps.core.errors import Code, Invalid, SoitError
from apps.llm.finishes import fragment_of
from apps.tools.schemas import answers

#: How many answers that do not fit end a run.
MAX_MISSES = 3
#: In a model step's input: what the model was told about its last answer.
CORRECTION = "correction"


def instructions_of(agent: dict[str, Any], *, has_tools: bool) -> str:
    if agent["output_schema"] is None:
        return str(agent["instructions"])
    first = "Call your tools first, if you need them. " if has_tools else ""
    return f"{agent['instructions']}\n\n{first}{answers.instruction_for(agent['output_schema'])}".lstrip()


def read(agent: dict[str, Any], text: str) -> str | dict[str, Any] | Invalid:
    """Returns the run's output, or else why the answer does not fit."""
    try:
        return text if agent["output_schema"] is None else answers.object_in(text, agent["output_schema"])
    except Invalid as miss:
        return miss


def correction_for(miss: Invalid) -> str:
    problems = [
        f"- {clip(place, 200) or 'answer'}: {clip(problem, 500)}"
        for place, problem in list(miss.problems.items())[: Invalid.SHOWN]
    ]
    again = "Answer again, with only the JSON object. Do not repeat a call that already succeeded."
    return "\n".join(["Your answer does not fit the schema:", *problems, again])


def failure_after(misses: int, miss: Invalid, answer: dict[str, Any], *, schema: dict[str, Any]) -> SoitError:
    # The message names only the schema's own fields. Any other name is the model's text.
    places = {re.split(r"[.\[]", place.removeprefix("answer."))[0] for place in miss.problems}
    fields = [name for name in schema.get("properties", {}) if name in places]
    fault = f"got {clip(', '.join(fields), 200)} wrong" if fields else "was not an object of that shape"
    tries = "1 try" if misses == 1 else f"{misses} tries"
    cure = "Simplify the schema, or use another model" if misses == MAX_MISSES else "Raise max_iterations"
    message = f"The model gave no answer that fits output_schema in {tries}. The last one {fault}. {cure}."
    return SoitError(Code.PROVIDER_ERROR, message, {"errors": miss.details["errors"], **fragment_of(answer)})


def refusal_of(answer: dict[str, Any]) -> SoitError:
    message = "The model declined to answer, so there is no object. Reword the request."
    return SoitError(Code.PROVIDER_ERROR, message, {**fragment_of(answer), "reason": "refusal"})
