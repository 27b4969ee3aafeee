from typing import Any

from django import forms

from apps.console.forms.base import SectionForm
from apps.console.forms.derived import Derived
from apps.tools.skills.definitions import SKILLS


class SkillForm(SectionForm):
    section = SKILLS

    description = Derived(rows=2, help_text="A model reads this to decide when to load the skill.")
    instructions = Derived(widget=forms.Textarea({"rows": 14, "class": "code"}))

    def definition(self) -> dict[str, Any]:
        return {**super().definition(), "files": self.row.files if self.row else {}}
