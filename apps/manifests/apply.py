"""Applies a manifest in one transaction, through the same services as every other entry point."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from apps.audit import services as audit
from apps.core import long_transactions
from apps.core.data import variables
from apps.core.data.canonical import differ
from apps.core.data.redaction import is_sensitive
from apps.core.data.text import suggest
from apps.core.drf.serializers import PLAINTEXT_CREDENTIAL, validated
from apps.core.errors import Code, Invalid, SoitError, join_place
from apps.egress.policy import load_policy
from apps.evals.definitions import SUITES
from apps.knowledge import readers
from apps.knowledge.models import KnowledgeBase
from apps.ledger.access import grants
from apps.ledger.models import Grant, MemberGrant, Subject
from apps.ledger.subjects.publication import Publication
from apps.ledger.subjects.versioned_section import VersionedSection, withdraw_release
from apps.manifests import workspaces
from apps.manifests.fields import changed_fields
from apps.manifests.pruning import Pruning, affected_by_deleting, digest_of_deletions, named_open_runs
from apps.manifests.sections import (
    AFTER_GRANTS,
    BEFORE_SETTINGS,
    FORMAT,
    GRANTS,
    OF_A_TENANT,
    OF_A_WORKSPACE,
    Outline,
    outline_for,
)
from apps.manifests.servers import read_new_servers
from apps.manifests.warnings import warnings_for
from apps.observe.retention import periods
from apps.policy import backtests
from apps.policy.backtests import DEFAULT_DAYS, preview_policy_change, run_backtest, trying_only
from apps.policy.models import Revision, Safety
from apps.policy.revisions import INHERITED
from apps.tenancy.actors import Actor
from apps.tenancy.changes import as_one_change
from apps.tenancy.definitions import REFERS_TO_REFUSED, Change, Section, Setting
from apps.tenancy.models import Workspace
from apps.tenancy.roles import Action
from apps.tools.mcp import pins
from apps.tools.mcp.tool_list import Listing
from apps.tools.models import McpServer

MAX_DEFINITIONS = 2000

_BACKTESTED = ("egress", "rule", "limit", "budget")


@dataclass
class Report:
    changes: list[dict[str, Any]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    backtest: backtests.Report | None = None
    deletions_digest: str = ""


def apply(
    actor: Actor,
    manifest: Any,
    *,
    dry_run: bool = False,
    prune: Pruning | None = None,
    days: int = DEFAULT_DAYS,
) -> Report:
    """Applies a manifest. A dry run that changes the policy also backtests it on the last `days` of calls."""
    manifest = variables.filled_in(manifest)
    listings = {} if actor.workspace.is_management else read_new_servers(actor, manifest)
    work = partial(_apply, actor, manifest, listings, prune=prune)
    if not dry_run:
        return long_transactions.run(work, actor.workspace.governed())
    report, draft = preview_policy_change(actor, work)
    for change in report.changes:
        change.pop("release_id", None)
        if change["kind"] == SUITES.kind and "fields" in change:
            # The report shows its cases, and the audit of that reading has just been rolled back.
            SUITES.find(actor, change["name"])
    changed = [
        one for one in report.changes if one["kind"] in _BACKTESTED and one["action"] != Change.UNCHANGED
    ]
    if changed:
        rule_names = {one["name"] for one in changed if one["kind"] == "rule"}
        report.backtest = run_backtest(actor, trying_only(draft, rule_names), days)
    return report


def backtest(actor: Actor, sections: dict[str, Any], days: int) -> backtests.Report:
    """Backtests a draft policy, in which each of `sections` replaces the workspace's own."""
    actor.require(Action.GOVERN)
    _, draft = preview_policy_change(
        actor, lambda: _apply(actor, {"soit": FORMAT, **sections}, {}, prune=Pruning())
    )
    return run_backtest(actor, draft, days)


def restore(actor: Actor, revision: Revision, *, dry_run: bool = False) -> Report:
    """Restores the policy of an earlier revision, as a new revision."""
    actor.require(Action.GOVERN)
    own = {key: section for key, section in revision.document.items() if key not in INHERITED}
    if actor.workspace.is_management and not Safety.objects.exists():
        # A tenant's content safety has never been saved, and saving even its defaults would bind.
        del own["safety"]
    if dry_run:
        return apply(actor, {"soit": FORMAT, **own}, dry_run=True, prune=Pruning())

    def apply_and_audit() -> Report:
        report = _apply(actor, {"soit": FORMAT, **own}, {}, prune=Pruning())
        audit.record(actor, "policy.restored", revision, {"number": revision.number})
        return report

    return long_transactions.run(apply_and_audit, actor.workspace.governed())


def needed_to_apply(workspace: Workspace) -> Action:
    """Each section then checks what it needs."""
    return Action.GOVERN if workspace.is_management else Action.BUILD


def _apply(actor: Actor, manifest: Any, listings: dict[str, Listing], *, prune: Pruning | None) -> Report:
    actor.require(needed_to_apply(actor.workspace))
    _check_outline(manifest, outline := outline_for(actor.workspace))
    actor.workspace.lock_governed()
    present = [section for section in outline.sections if manifest.get(section.key) is not None]
    announced = {f"{section.kind}:{_name_of(item)}" for section in present for item in manifest[section.key]}
    work = _Applier(actor, listings, announced)
    # First, since a new workspace gets its first revision at once, and the other sections may name it.
    work.add_workspaces(manifest.get(workspaces.WORKSPACES) or [])
    with as_one_change(actor, actor.workspace):
        for section in (one for one in present if one in BEFORE_SETTINGS):
            work.save_all(section, manifest[section.key])
        for setting in outline.settings:
            if manifest.get(setting.key) is not None:
                work.replace(setting, manifest[setting.key])
        for section in (one for one in present if one not in (*BEFORE_SETTINGS, *AFTER_GRANTS)):
            work.save_all(section, manifest[section.key])
        work.give_all(manifest.get(GRANTS) or [])
        for section in (one for one in present if one in AFTER_GRANTS):
            work.save_all(section, manifest[section.key])
        if work.problems:
            raise Invalid(work.problems)
        if prune and manifest.get(GRANTS) is not None:
            work.prune_grants()
        if prune:
            work.prune(present[::-1], prune.delete_knowledge)
        try:
            periods.require_rules_to_fit()
        except Invalid as error:
            raise error.under(periods.RETENTION.key) from None
        work.report.deletions_digest = digest_of_deletions(work.report.changes)
        if prune and prune.deletions_digest not in ("", work.report.deletions_digest):
            message = "What would be deleted has changed since the dry run, so nothing was done. Look again."
            raise SoitError(Code.CONFLICT, message, {"field": "deletions_digest"})
    policy = load_policy(actor.workspace)
    work.applied |= {"safety.classifier": Safety()} if manifest.get("safety") is not None else {}
    work.report.warnings += [
        f"{place}: {text}" for place, row in work.applied.items() for text in warnings_for(row, policy)
    ]
    return work.report


def _check_outline(manifest: Any, outline: Outline) -> None:
    if not isinstance(manifest, dict):
        raise Invalid({"": f"A manifest is a mapping that starts with 'soit: {FORMAT}'."})
    known = ["soit", variables.SECTION, *outline.keys]
    problems = {key[:100]: _unknown_section(key, known) for key in manifest if key not in known}
    if str(manifest.get("soit")) not in (str(FORMAT), f"{FORMAT}.0"):
        problems["soit"] = f"Start the manifest with 'soit: {FORMAT}', the format that this version reads."
    for key in [*(section.key for section in outline.sections), outline.other]:
        items, first = manifest.get(key), "agent" if key == GRANTS else "name"
        if items is not None and not (isinstance(items, list) and len(items) <= MAX_DEFINITIONS):
            problems[key] = f"Expected a list of up to {MAX_DEFINITIONS}, each starting with '- {first}:'."
    if problems:
        raise Invalid(problems)


def _unknown_section(key: str, known: list[str]) -> str:
    if key == "secrets" or is_sensitive(key):
        return PLAINTEXT_CREDENTIAL
    if key in OF_A_WORKSPACE.keys:
        return "This belongs in a workspace's manifest, and not in a tenant's."
    if key in OF_A_TENANT.keys:
        return "This belongs in a tenant's manifest. Apply that with --tenant."
    return "Unknown section." + (suggest(key, known) or f" The sections are: {', '.join(known)}.")


def _name_of(item: Any) -> str:
    return str(item.get("name", "")).strip() if isinstance(item, dict) else ""


class _Applier:
    def __init__(self, actor: Actor, listings: dict[str, Listing], announced: set[str]) -> None:
        self.actor, self._listings = actor, listings
        #: Every ref that the manifest defines, so that an agent or a workflow can name one not yet saved.
        self._announced = announced
        self.report = Report()
        self.problems: dict[str, str] = {}
        self.applied: dict[str, Any] = {}
        self._refused: set[object] = set()
        self._granted: list[dict[str, Any]] = []

    def replace(self, setting: Setting, data: Any) -> None:
        with self._errors_at(setting.key):
            before = setting.describe()
            change = setting.replace(self.actor, data) if setting.would_change(data) else Change.UNCHANGED
            fields = changed_fields(before, setting.describe()) if change is Change.UPDATED else []
            self._record_change(setting.key, setting.key, change, fields=fields)

    def save_all(self, section: Section[Any], items: list[Any]) -> None:
        declared = {_name_of(item): item for item in items if _name_of(item)}
        seen: set[str] = set()
        for index, item in enumerate(items):
            place, name = join_place(section.key, index), _name_of(item)
            with self._errors_at(place, (section.model, name)):
                if name and name in seen:
                    raise Invalid({"name": f"{name[:64]!r} appears twice in {section.key}. Keep one."})
                seen.add(name)
                warnings: list[str] = []
                self.applied[place] = self._save(section, section.usable_part(item, warnings), declared)
                self.report.warnings += [f"{place}: {text}" for text in warnings]

    def add_workspaces(self, items: list[Any]) -> None:
        for index, item in enumerate(items):
            with self._errors_at(join_place(workspaces.WORKSPACES, index)):
                for kind, name, change in workspaces.save(self.actor, item):
                    self._record_change(kind, name, change)

    def give_all(self, items: list[Any]) -> None:
        existing = [grants.describe(grant) for grant in grants.visible_grants(self.actor)] if items else []
        for index, item in enumerate(items):
            with self._errors_at(join_place(GRANTS, index)):
                wanted = validated(grants.GrantSerializer, item, refused=self._refused)
                if wanted in self._granted:
                    raise Invalid({"": "This grant appears twice. Keep one."})
                self._granted.append(wanted)
                if wanted not in existing:
                    grants.give(self.actor, wanted)
                self._record_change(
                    "grant",
                    grants.name_of(wanted),
                    Change.UNCHANGED if wanted in existing else Change.CREATED,
                )

    def prune_grants(self) -> None:
        for grant in grants.visible_grants(self.actor):
            if (
                not self._is_a_builders_own(grant)
                and (described := grants.describe(grant)) not in self._granted
            ):
                grants.revoke(self.actor, grant)
                self._record_change("grant", grants.name_of(described), Change.DELETED)

    def _is_a_builders_own(self, grant: Grant) -> bool:
        """Whether this is the applying builder's own grant, which pruning must keep.

        Builders get a grant for each restricted agent that they create, and cannot list it in advance.
        """
        is_theirs = isinstance(grant, MemberGrant) and grant.user_id == self.actor.user_id
        return is_theirs and not self.actor.can(Action.MANAGE_MEMBERS)

    def prune(self, sections: list[Section[Any]], delete_knowledge: Collection[str]) -> None:
        listed = {row.id for row in self.applied.values()}
        left_out = [
            (section, row, affected_by_deleting(row))
            for section in sections
            for row in sorted(section.declared(self.actor), key=str)
            if row.id not in listed
        ]
        bases = {row.name for _, row, _ in left_out if isinstance(row, KnowledgeBase)}
        self.report.warnings += [
            f"knowledge_bases: {name} was named for deletion, but no such base is left out of this section."
            for name in delete_knowledge
            if name not in bases
        ]
        to_delete = []
        for section, row, affects in left_out:
            if "documents" in affects and row.name not in delete_knowledge:
                has_hidden = readers.hidden_from(self.actor).filter(base_id=row.id).exists()
                count = "" if has_hidden else f" ({affects['documents']})"
                self.report.warnings.append(
                    f"{section.key}: {row.name} is kept, because it has documents{count}. "
                    f"To delete them with it, add --delete-knowledge {row.name}, "
                    f"or delete_knowledge={row.name} in the API."
                )
            else:
                to_delete.append((section, row, affects))
        rows = [row for _, row, _ in to_delete]
        # Before any deletion, since deleting a parent cancels its children's runs.
        self.report.warnings += [
            f"{section.key}: {row.name} is pruned, which cancels its open runs: {named_open_runs(row)}."
            for section, row, affects in to_delete
            if isinstance(section, VersionedSection) and "open_runs" in affects
        ]
        for section, row, affects in to_delete:
            section.delete(self.actor, row, rows)
            self._record_change(section.kind, row.name, Change.DELETED, affects=affects)
            if isinstance(row, Subject) and row.restricted:
                self.report.warnings.append(
                    f"{section.key}: {row.name} is pruned. It is restricted, so a builder's "
                    "export leaves it out."
                )

    def _save(self, section: Section[Any], item: Any, declared: dict[str, Any]) -> Any:
        versioned = section if isinstance(section, VersionedSection) else None
        if versioned and isinstance(item, dict) and isinstance(item.get("draft"), bool):
            versioned = None if item["draft"] else versioned
            item = {name: value for name, value in item.items() if name != "draft"}
        context: dict[str, Any] = {"declared": declared, "announced": self._announced}
        values = validated(section.serializer, item, refused=self._refused, **context)
        row, change = section.model.lookup(values["name"]), Change.UNCHANGED
        if row is not None and section.is_closed_to(self.actor, row):
            message = (
                f"The {section.kind} {row.name} is restricted. An owner can grant it to you under "
                "Admin > Grants."
            )
            raise SoitError(Code.FORBIDDEN, message)
        row = row and section.as_seen_by(self.actor, row)
        values = {**{name: getattr(row, name) for name in section.sticky if row}, **values}
        wanted = section.describe(section.model(**values))
        # Skip an unchanged definition, so that it needs no permission and an agent keeps its draft.
        present = row and (versioned.published_definition(row) if versioned else section.describe(row))
        before = present or (row and section.describe(row))
        is_different = differ(present, wanted)
        if (
            present
            and is_different
            and not differ({**present, "restricted": wanted.get("restricted")}, wanted)
        ):
            row, change = section.save(self.actor, {"restricted": wanted["restricted"]}, row, partial=True)
        elif is_different:
            row, change = section.save(self.actor, item, row, **context)
        if isinstance(row, McpServer) and row.name in self._listings:
            row = pins.record(self.actor, row, self._listings[row.name]) or row
        if versioned is None:
            fields = changed_fields(before, section.describe(row)) if change is Change.UPDATED else []
            self._record_change(section.kind, row.name, change, fields=fields)
            return row
        spec, published_spec = versioned.spec_of(wanted), row.published and row.published.spec
        if differ(published_spec, spec):
            publication = versioned.submit(self.actor, row, wanted)
        else:
            publication = Publication(row.published, is_new=False)
            withdraw_release(
                self.actor, row, "A manifest went back to the published version.", is_applied=True
            )
        change = Change.UPDATED if publication.is_new and change is Change.UNCHANGED else change
        more: dict[str, Any] = {"release_id": publication.release_id} if publication.release_id else {}
        if change is Change.UPDATED:
            # With the same definition, a version still changes with what it freezes, such as fallbacks.
            more["fields"] = changed_fields(before, wanted) or changed_fields(published_spec or spec, spec)
        number = publication.version.number
        self._record_change(
            section.kind, row.name, change, version=number, publish_status=publication.status, **more
        )
        return row

    def _record_change(self, kind: str, name: str, change: Change, **more: Any) -> None:
        given = {key: value for key, value in more.items() if value not in ([], {})}
        self.report.changes.append({"kind": kind, "name": name, "action": change.value, **given})

    @contextmanager
    def _errors_at(self, place: str, definition: object = (object, "")) -> Iterator[None]:
        try:
            yield
        except Invalid as error:
            found = error.under(place).problems
            self.problems |= {where: text for where, text in found.items() if text != REFERS_TO_REFUSED}
            self._refused.add(definition)
        except SoitError as error:
            raise SoitError(
                error.code, f"{place}: {error.message}", {**error.details, "field": place}
            ) from None
