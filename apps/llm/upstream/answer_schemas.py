"""Has a provider enforce an answer's schema, as far as its rules allow.

This is for a caller that has told the model the schema, and checks the answer itself. So nothing is lost
where a provider cannot help. A client's own `response_format` is a demand, which `adaptation` handles.
"""

from apps.llm.request_fields import Object
from apps.llm.tool_schemas import portable
from apps.llm.upstream import closed_schemas
from apps.llm.upstream.base import Api

#: The request's field that has the schema.
FIELD = "answer_schema"


def offer(api: Api, request: Object, schema: Object) -> bool:
    """Sets the request's `response_format`. Returns False if it must go without one."""
    if request.get("tools") and not api.takes_schema_with_tools:
        return False
    shape: Object = {"name": "answer", "schema": portable(schema)}
    if api.provider.has_strict_schemas and (strict := closed_schemas.strict(shape["schema"])):
        shape |= {"schema": strict, "strict": True}
    # Some servers take an object with no properties for one that must be empty. And none takes alternatives
    # at the root, which `portable` merges into one.
    is_faithful = shape["schema"]["properties"] and not schema.keys() & {"anyOf", "oneOf"}
    is_enforced = is_faithful and api.output_schema(shape["schema"]) is not None
    request["response_format"] = (
        {"type": "json_schema", "json_schema": shape} if is_enforced else {"type": "json_object"}
    )
    return True
