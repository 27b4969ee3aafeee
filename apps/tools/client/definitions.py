"""An owner's settings for clients' tools, for the manifest, the API and the admin."""

import re
from collections.abc import Sequence
from typing import Any

from rest_framework import serializers

from apps.core.errors import not_found
from apps.core.ids import is_id
from apps.ledger.models import Effect
from apps.tenancy.actors import Actor
from apps.tenancy.definitions import Change, NamedDefinition, Section
from apps.tenancy.roles import Action
from apps.tools.client import inventory
from apps.tools.client.names import MAX_LENGTH
from apps.tools.client.settings import Source, settings_of
from apps.tools.models import ClientTool

_NAME = re.compile(r"[A-Za-z0-9_.*-]+")


class UseSerializer(serializers.Serializer[Any]):
    principal = serializers.CharField()
    calls = serializers.IntegerField()


class ClientToolSerializer(NamedDefinition):
    name = serializers.CharField(  # type: ignore[assignment]
        max_length=MAX_LENGTH, help_text="As the model calls it, or a pattern such as mcp__github__get_*."
    )
    effect = serializers.ChoiceField(Effect.values, default=Effect.WRITE.value)
    untrusted = serializers.BooleanField(default=True, help_text="Its results may hold a stranger's text.")
    ref = serializers.CharField(read_only=True)
    settings_from = serializers.ChoiceField([one.value for one in Source], read_only=True)
    calls = serializers.IntegerField(read_only=True, help_text=f"In the last {inventory.USAGE_DAYS} days.")
    used_by = UseSerializer(many=True, read_only=True)
    last_called_on = serializers.DateField(read_only=True, allow_null=True)

    def validate_name(self, name: str) -> str:
        if not _NAME.fullmatch(name) or is_id(name):
            raise serializers.ValidationError(
                "Use letters, digits, dots, dashes, underscores and *, without tool:client: before them. "
                "A name may not look like an id."
            )
        return name


def shown(actor: Actor, rows: Sequence[Any]) -> Sequence[Any]:
    """Gives each row the settings that apply to it, and its usage."""
    usages = inventory.usage_of(rows)
    for row in rows:
        settings, usage = settings_of(actor.workspace, row.name), usages[row.name]
        if not row.is_set:
            row.effect, row.untrusted = settings.effect, settings.untrusted
        row.settings_from = (Source.OWNER if row.is_set else settings.source).value
        row.calls, row.last_called_on = usage.by_principal.total(), usage.last_day
        row.used_by = [{"principal": who, "calls": calls} for who, calls in usage.by_principal.most_common()]
    return rows


class _ClientTools(Section[ClientTool]):
    """A manifest has only the tools that are set. The API and the admin show the whole inventory."""

    def visible(self, actor: Actor) -> Any:
        return ClientTool.objects.all()

    def declared(self, actor: Actor) -> Any:
        return ClientTool.present()

    def find(self, actor: Actor, name_or_id: str) -> ClientTool:
        rows = ClientTool.objects.filter(**{"id" if is_id(name_or_id) else "name": name_or_id})
        if not (found := shown(actor, list(rows))):
            raise not_found("client tool", name_or_id)
        return found[0]  # type: ignore[no-any-return]

    def save(
        self, actor: Actor, data: Any, row: ClientTool | None = None, *, partial: bool = False, **context: Any
    ) -> tuple[ClientTool, Change]:
        if row is not None and not row.is_set and isinstance(data, dict):
            data, row = {**(self.describe(row) if partial else {}), **data, "name": row.name}, None
        row, change = super().save(actor, data, row, partial=partial, **context)
        return shown(actor, [row])[0], change

    def check_change(self, actor: Actor, before: dict[str, Any], row: ClientTool) -> None:
        row.is_set = True
        if not before and (listed := ClientTool.objects.filter(name=row.name).first()):
            row.id, row.created_at, row.is_offered = listed.id, listed.created_at, listed.is_offered
            row._state.adding = False


CLIENT_TOOLS = _ClientTools("client_tools", ClientTool, ClientToolSerializer, Action.GOVERN)
