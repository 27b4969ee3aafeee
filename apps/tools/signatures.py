"""The arguments of tools and skills, against which rules are checked."""

from collections.abc import Iterator

from apps.policy.arguments import Signature
from apps.tools.http.request import offered_schema
from apps.tools.models import Skill, Tool
from apps.tools.schemas.properties import lists_everything, required_in, types_in


def signature_of(tool: Tool) -> Signature:
    schema = offered_schema(tool)
    # A URL's placeholder is offered as text, but also takes a number. So only declared types count.
    types = dict.fromkeys(types_in(schema), "") | types_in(tool.input_schema)
    return Signature(
        tool.ref,
        types,
        optional=types.keys() - required_in(schema),
        is_open=not lists_everything(tool.input_schema),
        effect=tool.effect,
    )


def signatures() -> Iterator[Signature]:
    yield from map(signature_of, Tool.objects.all())
    for skill in Skill.objects.only("name"):
        yield Signature(skill.ref, {"name": "string", "file": "string"}, optional=["file"])
