from django import forms

from apps.console.forms.base import SectionForm
from apps.console.forms.derived import Derived
from apps.ledger.models import Effect
from apps.tools.client.definitions import CLIENT_TOOLS
from apps.tools.client.names import MAX_LENGTH


class ClientToolForm(SectionForm):
    section = CLIENT_TOOLS

    name = forms.CharField(
        max_length=MAX_LENGTH, help_text="As the model calls it, or a pattern such as mcp__github__get_*."
    )
    effect = Derived(labels=Effect, help_text="Rules read this, as in effect == 'write'.")
    untrusted = Derived(
        label="Its results may hold a stranger's text",
        help_text="Such as a web page or a mail. After one, rules see run.untrusted in that conversation.",
    )
