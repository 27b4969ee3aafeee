"""Installs, upgrades, disables and rolls back plugins. Each is one transaction."""

from dataclasses import dataclass, replace
from typing import Any

from rest_framework import serializers

from apps.audit import services as audit
from apps.core.bounded import work
from apps.core.data.canonical import differ
from apps.core.data.text import suggest
from apps.core.errors import Code, Invalid, SoitError
from apps.core.http.hosts import HostPattern
from apps.egress.policy import load_policy
from apps.egress.urls import Destination
from apps.ledger.models import Effect
from apps.secrets.models import Secret
from apps.tenancy.actors import Actor
from apps.tenancy.definitions import Change, NamedDefinition, Section, users_of
from apps.tenancy.roles import Action
from apps.tools.definitions import TOOLS
from apps.tools.mcp import sync
from apps.tools.mcp.definitions import MCP_SERVERS
from apps.tools.models import McpServer, Plugin, PluginVersion
from apps.tools.parts import PartSection, parts_of
from apps.tools.plugins import packages
from apps.tools.plugins.review import Review, Version, review
from apps.tools.skills.definitions import SKILLS

_OWN: list[Any] = [TOOLS, MCP_SERVERS, SKILLS]
_SECTIONS: list[PartSection[Any]] = [replace(section, is_for_plugins=True) for section in _OWN]


@dataclass(frozen=True)
class Plan:
    """What installing a package would do here."""

    review: Review
    installed_version: str | None
    #: Each with `kind`, `name`, `action` and `definition`.
    changes: list[dict[str, Any]]
    missing_secrets: list[str]
    warnings: list[str]


class PluginSerializer(NamedDefinition):
    version = Version(help_text="One that has been uploaded.")
    enabled = serializers.BooleanField(default=True)
    description = serializers.CharField(read_only=True)
    parts = serializers.SerializerMethodField(help_text="The refs of what it brings.")

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        known = list(
            PluginVersion.objects.filter(plugin__name=attrs["name"]).values_list("version", flat=True)
        )
        if attrs["version"] not in known:
            hint = suggest(attrs["version"], known)
            raise serializers.ValidationError(
                {"version": f"This has not been uploaded.{hint} Use `soit plugin install`."}
            )
        return attrs

    def get_parts(self, plugin: Plugin) -> list[str]:
        return sorted(part.ref for part in parts_of(plugin))


class _Plugins(Section[Plugin]):
    @work.atomic
    def save(
        self, actor: Actor, data: Any, row: Plugin | None = None, **options: Any
    ) -> tuple[Plugin, Change]:
        self.authorise(actor, row)
        actor.workspace.lock()
        before = row and Plugin.find(row.id)
        plugin, what = super().save(actor, data, row, **options)
        if before is None or plugin.version != before.version or (plugin.enabled and not before.enabled):
            # Its signature is checked again, since the operator may have stopped trusting the key.
            _put_in_place(actor, plugin, _review_upload(plugin.versions.get(version=plugin.version)))
        return plugin, what


PLUGINS = _Plugins("plugins", Plugin, PluginSerializer, Action.GOVERN)


def plan(actor: Actor, archive: bytes) -> Plan:
    actor.require(Action.GOVERN)
    found = review(packages.unpack(archive))
    plugin, egress = Plugin.lookup(found.name), load_policy(actor.workspace)
    if plugin and plugin.versions.filter(version=found.version).exclude(digest=found.package.digest).exists():
        raise SoitError(
            Code.CONFLICT,
            f"{found.name} {found.version} is here already, with other content. Give it a new version.",
        )
    warnings = list(found.package.warnings)
    warnings += [] if found.signed_by else ["No trusted key has signed it. Production would refuse it."]
    for host in found.hosts:
        pattern = HostPattern.parse(host.replace("*", "any"))
        if not egress.judge_host(Destination("https", pattern.host, pattern.port or 443)).allows:
            warnings.append(f"Egress does not allow {host}. An owner can list it under Admin > Egress.")
    missing = [secret["name"] for secret in found.secrets if not Secret.lookup(secret["name"])]
    warnings += (
        ["It stays disabled until you enable it."] if plugin is not None and not plugin.enabled else []
    )
    warnings += [
        f"Its tool {tool['name']} is a {tool['http']['method']} that may be sent more than once. "
        "Installing vouches for that."
        for tool in found.parts["tools"]
        if tool["http"]["method"] != "GET"
        and (tool["effect"] != Effect.WRITE or (tool["max_attempts"] or 1) > 1)
    ]
    return Plan(found, plugin.version if plugin else None, _changes(plugin, found), missing, warnings)


def install(actor: Actor, archive: bytes, digest: str = "") -> tuple[Plugin, Plan]:
    """Installs a package.

    `digest`, if given, is the one that was reviewed. Call it outside any transaction.
    """
    plugin, planned = _install(actor, archive, digest)
    return plugin, replace(planned, warnings=[*planned.warnings, *read_servers(actor, plugin)])


@work.atomic
def _install(actor: Actor, archive: bytes, digest: str) -> tuple[Plugin, Plan]:
    actor.require(Action.GOVERN)
    actor.workspace.lock()
    planned = plan(actor, archive)
    found = planned.review
    if digest not in ("", found.package.digest):
        raise SoitError(
            Code.CONFLICT, f"The package's digest is {found.package.digest}, and not the one given."
        )
    plugin = Plugin.lookup(found.name) or Plugin(name=found.name)
    replaces, plugin.version = plugin.version, found.version
    plugin.save()
    upload = {
        "digest": found.package.digest,
        "signed_by": found.signed_by,
        "archive": archive,
        "uploaded_by": actor.email,
    }
    PluginVersion.objects.update_or_create(
        plugin=plugin,
        version=found.version,
        defaults=upload,
        create_defaults={**upload, "replaced": replaces},
    )
    _put_in_place(actor, plugin, found)
    return plugin, planned


def roll_back(actor: Actor, plugin: Plugin, version: str | None) -> Plugin:
    """Switches to `version`, by default the one that the installed version replaced when it was uploaded."""
    actor.require(Action.GOVERN)
    if not (version := version or plugin.versions.get(version=plugin.version).replaced):
        raise SoitError(Code.CONFLICT, f"{plugin} has no earlier version here.")
    return change(actor, plugin, {"version": version})


def changes_on_switching(plugin: Plugin, version: str) -> list[dict[str, Any]]:
    """What a switch to an uploaded version would do, in the form of `Plan.changes`."""
    if (upload := plugin.versions.filter(version=version).first()) is None:
        raise Invalid({"version": "This has not been uploaded."})
    return _changes(plugin, _review_upload(upload))


def change(actor: Actor, plugin: Plugin, data: Any, *, partial: bool = True) -> Plugin:
    """Updates a plugin, then syncs its MCP servers. Call it outside any transaction."""
    plugin, _ = PLUGINS.save(actor, data, plugin, partial=partial)
    read_servers(actor, plugin)
    return plugin


def read_servers(actor: Actor, plugin: Plugin) -> list[str]:
    """Syncs a plugin's MCP servers, pinning new ones and checking the rest for drift. Returns the errors."""
    servers = plugin.mcpservers.all() if plugin.enabled else []
    return [error for server in servers if (error := sync.sync(actor, server, quietly=True).last_error)]


def _review_upload(upload: PluginVersion) -> Review:
    return review(packages.unpack(bytes(upload.archive)))


def _changes(plugin: Plugin | None, found: Review) -> list[dict[str, Any]]:
    changes = []
    for section in _SECTIONS:
        wanted = {
            values["name"]: section.describe(section.model(**values)) for values in found.parts[section.key]
        }
        for name, definition in wanted.items():
            if (row := section.model.lookup(name)) is not None and (
                plugin is None or row.plugin_id != plugin.id
            ):
                message = (
                    f"The plugin brings the {section.kind} {name!r}, and there is one already. Remove "
                    "that first."
                )
                raise SoitError(Code.CONFLICT, message)
            if isinstance(row, McpServer):
                definition["tools"] = section.describe(row)["tools"]
            action = (
                Change.CREATED
                if row is None
                else Change.UNCHANGED
                if not differ(section.describe(row), definition)
                else Change.UPDATED
            )
            changes.append(
                {"kind": section.kind, "name": name, "action": action.value, "definition": definition}
            )
        for row in parts_of(plugin) if plugin else ():
            if isinstance(row, section.model) and row.name not in wanted:
                if users := users_of(row):
                    message = (
                        f"That version drops {row.ref}, which {', '.join(sorted(users))} uses. Remove "
                        "it there first."
                    )
                    raise SoitError(Code.CONFLICT, message)
                changes.append(
                    {
                        "kind": section.kind,
                        "name": row.name,
                        "action": Change.DELETED.value,
                        "definition": None,
                    }
                )
    return changes


def _put_in_place(actor: Actor, plugin: Plugin, found: Review) -> None:
    if missing := [secret["name"] for secret in found.secrets if not Secret.lookup(secret["name"])]:
        raise Invalid({"secrets": f"It needs {', '.join(missing)}. Store each first, under Admin > Secrets."})
    for part in _changes(plugin, found):
        section = next(one for one in _SECTIONS if one.kind == part["kind"])
        row = section.model.lookup(part["name"])
        if part["action"] == Change.DELETED:
            section.delete(actor, row)
        elif section.save(actor, part["definition"], row)[1] is Change.CREATED:
            section.model.objects.filter(name=part["name"]).update(plugin=plugin)
    plugin.description = found.description
    plugin.save()
    asked = {"hosts": found.hosts, "secrets": [secret["name"] for secret in found.secrets]}
    details = {"version": found.version, "digest": found.package.digest, "signed_by": found.signed_by or None}
    audit.record(actor, "plugin.installed", plugin, {**details, **asked})
    actor.workspace.raise_revision()
