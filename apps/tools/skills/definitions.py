"""Skill definitions, and the tool through which a model loads a skill.

Their files are text, and never run.
"""

from typing import Any

from rest_framework import serializers

from apps.core.data.text import suggest
from apps.core.drf.serializers import Prose
from apps.core.errors import Invalid
from apps.tenancy.actors import Actor
from apps.tenancy.definitions import Change, NamedDefinition
from apps.tenancy.roles import Action
from apps.tools import archives
from apps.tools.models import Skill
from apps.tools.parts import PartSection
from apps.tools.skills import files
from apps.tools.skills.limits import MAX_DESCRIPTION, MAX_TEXT, MAX_TOTAL, within_limits

PREFIX = "skill:"
#: The one tool through which a model loads any of its skills.
LOADER = "load_skill"


class SkillSerializer(NamedDefinition):
    description = Prose(max_length=MAX_DESCRIPTION, help_text="A model reads this to decide when to load it.")
    instructions = Prose(max_length=MAX_TEXT, help_text="The body of its SKILL.md.")
    files = serializers.DictField(
        child=Prose(max_length=MAX_TEXT, allow_blank=True, trim_whitespace=False),
        default=dict,
        help_text="Text, by path.",
    )
    plugin = serializers.CharField(read_only=True, allow_null=True)

    def validate_files(self, files: dict[str, str]) -> dict[str, str]:
        if unsafe := next((path for path in files if not archives.is_safe_path(path)), None):
            raise serializers.ValidationError(f"{unsafe[:100]!r} is not a path such as references/tone.md.")
        if len(files) > archives.MAX_FILES or sum(map(len, files.values())) > MAX_TOTAL:
            raise serializers.ValidationError(
                f"Give up to {archives.MAX_FILES} files, of {MAX_TOTAL} characters in all."
            )
        return files


class _SkillSection(PartSection[Skill]):
    def usable_part(self, data: Any, warnings: list[str]) -> Any:
        return within_limits(data, warnings)


SKILLS = _SkillSection("skills", Skill, SkillSerializer, Action.GOVERN)


def save_upload(actor: Actor, upload: bytes) -> tuple[Skill, Change, list[str]]:
    """Adds the skill, or replaces the one of its name. Also returns warnings."""
    actor.require(SKILLS.action)
    warnings: list[str] = []
    definition = files.read_upload(upload, warnings)
    skill, change = SKILLS.save(actor, definition, Skill.lookup(definition["name"]))
    return skill, change, warnings


def loader_for(skills: list[Skill]) -> tuple[str, dict[str, Any]]:
    """The loader tool's description, which lists the skills, and its parameter schema."""
    listed = "\n".join(f"- {skill.name}: {skill.description}" for skill in skills)
    parameters = {
        "name": {"type": "string", "enum": [skill.name for skill in skills]},
        "file": {
            "type": "string",
            "description": "One of the skill's files. Leave it out for its instructions.",
        },
    }
    description = f"Read a skill's instructions before doing a task that it covers. The skills are:\n{listed}"
    return description, {"type": "object", "properties": parameters, "required": ["name"]}


def load(skill: Skill, arguments: Any) -> dict[str, Any]:
    path = arguments.get("file") if isinstance(arguments, dict) else None
    if path in (None, "", files.MARKER):
        return {"instructions": skill.instructions, "files": sorted(skill.files)}
    if not isinstance(path, str) or (path := path.removeprefix("./")) not in skill.files:
        raise Invalid(
            {"arguments.file": f"The skill has no such file.{suggest(str(path), list(skill.files))}"}
        )
    return {"file": path, "text": skill.files[path]}
