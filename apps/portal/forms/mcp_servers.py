from typing import Any

from django import forms

from apps.console.forms.base import SectionForm
from apps.console.forms.derived import Derived
from apps.ledger.models import Effect
from apps.portal.forms.credentials import new_secret_field, store_secret
from apps.portal.forms.tool_auth import AuthFields
from apps.tools.mcp.definitions import MCP_SERVERS
from apps.tools.mcp.pins import suggested_effect

_AFTER_THE_SECRET = AuthFields.names.index("secret") + 1
_AUTH = [*AuthFields.names[:_AFTER_THE_SECRET], "new_secret", *AuthFields.names[_AFTER_THE_SECRET:]]
_GROUPS = [
    ("", ["name", "description", "url", *_AUTH, "untrusted"]),
    ("Calls", ["timeout_seconds", "sync_seconds"]),
]


class McpServerForm(AuthFields, SectionForm):
    section = MCP_SERVERS
    folded = (*AuthFields.folded, "timeout_seconds", "sync_seconds")
    about_folded = "Timeout, how often its tools are read"
    shown_when = {**AuthFields.shown_when, "new_secret": ("auth_type", ["bearer", "api_key", "basic"])}

    description = Derived(rows=1)
    url = Derived(label="URL", help_text="Its streamable HTTP endpoint, such as https://crm.example.com/mcp.")
    new_secret = new_secret_field("Or a new token, key or password")
    untrusted = Derived(label="Its results may hold a stranger's text")
    timeout_seconds = Derived(help_text="For one attempt.")
    sync_seconds = Derived(label="Look for drift every", help_text="In seconds.")

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        for field in self.fields.values() if self.row and self.row.plugin_id else ():
            field.disabled = True
        self._tools = (
            {f"effect_{tool.id}": tool for tool in self.row.pinned.order_by("name")} if self.row else {}
        )
        for name, tool in self._tools.items():
            suggested = suggested_effect(tool.pin)
            hint = (
                f"The server suggests {suggested}. Only you can vouch for that."
                if suggested != tool.effect
                else ""
            )
            self.fields[name] = forms.ChoiceField(
                label=tool.own_name, choices=Effect, initial=tool.effect, required=False, help_text=hint
            )
        self.groups = [*_GROUPS, ("The effect of each tool", list(self._tools))]  # type: ignore[misc]

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), **self.auth_fields(self.row.auth)}

    def perform(self) -> Any:
        if self.row and self.row.plugin_id:
            return self.section.save(
                self.actor, {"tools": self.definition()["tools"]}, self.row, partial=True
            )[0]
        return super().perform()

    def definition(self) -> dict[str, Any]:
        settings = dict(self.row.tool_settings) if self.row else {}
        for name, tool in self._tools.items():
            if (effect := self.cleaned_data[name]) not in ("", tool.effect):
                settings[tool.own_name] = {**settings.get(tool.own_name, {}), "effect": effect}
        plain = self.given("name", "description", "url", "untrusted", "timeout_seconds", "sync_seconds")
        auth = self.auth()
        if auth and (value := self.given("new_secret").get("new_secret")):
            auth["secret_id"] = store_secret(self.actor, plain["name"], value, [plain["url"]], "url")
        return {**plain, "auth": auth, "tools": settings}
