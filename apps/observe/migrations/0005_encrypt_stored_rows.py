"""Encrypts the content that earlier releases stored plain, and then rewrites the tables that held it.

Each batch is a transaction, and a row that is done is left alone, so an interrupted migration can be run
again. Values stay the same, and so does every sealed record.
"""

from collections.abc import Callable
from typing import Any

from django.db import migrations, transaction
from django.db.models import Q, QuerySet, TextField
from django.db.models.functions import Cast

from apps.core.crypto import columns, keyring
from apps.core.crypto.fields import encrypted_fields, is_token
from apps.core.errors import Code, SoitError
from apps.core.scope import in_workspace

MOST_PASSES = 10


def rows_of(model: Any) -> Any:
    """The rows of every workspace."""
    return QuerySet(model)


def encrypt(apps: Any, schema_editor: Any) -> None:
    connection = schema_editor.connection
    models = [model for model in apps.get_models() if encrypted_fields(model) and not model._meta.proxy]
    require_the_right_keys(apps)
    if connection.vendor == "postgresql":
        # `migrate` puts it back at its end. On SQLite it has already dropped it.
        schema_editor.execute("DROP TRIGGER IF EXISTS soit_audit_update ON audit_auditevent")
    if not (models := [model for model in models if rows_of(model).exists()]):
        return
    link_deliveries(apps)
    link_results(apps)
    encrypt_names_in_events(apps, connection)
    encrypt_invented_skills(apps, connection)
    for model in models:
        encrypt_table(model)
    drop_old_bytes([*models, apps.get_model("observe", "Tally")], schema_editor)


def require_the_right_keys(apps: Any) -> None:
    """A key that was set by mistake would be dropped again, and all that it encrypted would be lost."""
    runs = rows_of(apps.get_model("ledger", "Run")).filter(erased_at=None).order_by("-id")
    if columns.keys_were_checked.get() or not (newest := runs.values_list("id", "sealed_salt").first()):
        return
    try:
        keyring.decrypt(newest[1], owner=newest[0])
    except keyring.Undecryptable:
        raise SoitError(
            Code.CONFLICT,
            "SOIT_ENCRYPTION_KEYS does not open the newest run, so nothing was encrypted. Set the instance's own "
            "keys, and migrate again. If they are lost, restore a backup with --lost-keys.",
        ) from None


def encrypt_table(model: Any) -> None:
    for _ in range(MOST_PASSES):
        (renewal := columns.Renewal(is_first=True)).renew(model)
        if renewal.changed == renewal.stale:
            return
    raise SoitError(
        Code.CONFLICT, f"Rows of {model._meta.db_table} are in use. Stop SOIT, and migrate again."
    )


def for_each(rows: Any, change: Callable[[Any], None]) -> None:
    after = ""
    while batch := list(rows.filter(id__gt=after).order_by("id")[: columns.BATCH]):
        with transaction.atomic():
            for row in batch:
                change(row)
        after = batch[-1].id


def link_deliveries(apps: Any) -> None:
    deliveries = rows_of(apps.get_model("outbox", "Delivery"))

    def change(delivery: Any) -> None:
        if isinstance(delivery.data, dict) and (run_id := delivery.data.get("run_id")):
            deliveries.filter(id=delivery.id).update(run_id=run_id)

    for_each(deliveries.filter(run_id=""), change)


def link_results(apps: Any) -> None:
    """Finds the run that each result's case was made from, by the case's name."""
    runs, results = rows_of(apps.get_model("ledger", "Run")), rows_of(apps.get_model("evals", "Result"))
    kept = rows_of(apps.get_model("audit", "AuditEvent")).filter(action="run.kept_as_case").order_by("id")
    sources = {(event.object_id, event.details.get("case")): event.run_id for event in kept.iterator()}
    for suite in rows_of(apps.get_model("evals", "Suite")).iterator():
        sources |= {(suite.id, case["name"]): case.get("source_run_id") for case in suite.cases}
    # A report forgets its suite when that is deleted.
    of_any_suite = {(None, name): source for (_, name), source in sources.items() if source}
    sources |= of_any_suite

    def change(result: Any) -> None:
        if not (source := sources.get((result.report.suite_id, result.name))):
            return
        if not runs.filter(id=source, principal_id=result.report.principal_id).exists():
            given = [result.run_id, result.judge_run_id]
            runs.filter(Q(id__in=given) | Q(root_id__in=given)).update(is_withheld=True)
        results.filter(id=result.id).update(source_run_id=source)

    for_each(results.filter(source_run_id="").select_related("report"), change)


def encrypt_names_in_events(apps: Any, connection: Any) -> None:
    """An erasure's audit events were named after its end user, and a host request's after its host."""
    events = rows_of(apps.get_model("audit", "AuditEvent")).exclude(object_name__startswith="run_")
    named = events.filter(Q(action__startswith="erasure.") | Q(action__startswith="host."))
    encrypt_names(named, "object_name", connection)


def encrypt_invented_skills(apps: Any, connection: Any) -> None:
    """A skill's name that a model invented was stored as if there were such a skill."""
    steps = rows_of(apps.get_model("ledger", "Step")).filter(target__startswith="skill:")
    names = steps.annotate(name=Cast("target", TextField())).order_by().values_list("workspace_id", "name")
    skills = rows_of(apps.get_model("tools", "Skill")).values_list("workspace_id", "name")
    real = {
        *names.exclude(refused_at="allowlist").distinct(),
        *((one, f"skill:{name}") for one, name in skills),
    }
    for workspace_id, name in set(names.distinct()) - real:
        # The run's own rollup counts the refusal too, so no total changes.
        rows_of(apps.get_model("observe", "Tally")).filter(workspace_id=workspace_id, target=name).delete()
        # Steps come last, since a second attempt finds the names through them.
        for label, column in (
            ("audit.AuditEvent", "object_name"),
            ("ledger.ToolCall", "tool"),
            ("ledger.Step", "target"),
        ):
            rows = rows_of(apps.get_model(label)).filter(workspace_id=workspace_id, **{column: name})
            encrypt_names(rows, column, connection)


def encrypt_names(rows: Any, column: str, connection: Any) -> None:
    """Encrypts names that their field would store plain. It decrypts any that it finds encrypted."""
    meta = rows.model._meta

    def change(row: Any) -> None:
        if not is_token(row.stored):
            with in_workspace(row.workspace_id), connection.cursor() as cursor:
                cursor.execute(
                    f"UPDATE {meta.db_table} SET {column} = %s WHERE id = %s",  # noqa: S608
                    [meta.get_field(column).token_for(row.stored), row.id],
                )

    for_each(rows.only("workspace_id").annotate(stored=Cast(column, TextField())), change)


def drop_old_bytes(models: list[Any], schema_editor: Any) -> None:
    """An update leaves the old value in free pages, dead rows, the log and the planner's samples."""
    connection = schema_editor.connection
    statements = (
        ["VACUUM", "PRAGMA wal_checkpoint(TRUNCATE)"]
        if connection.vendor == "sqlite"
        else [f"VACUUM (FULL, ANALYZE) {schema_editor.quote_name(model._meta.db_table)}" for model in models]
    )

    def vacuum() -> None:
        with connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)

    # On PostgreSQL a restore is one transaction, and no transaction can vacuum.
    transaction.on_commit(vacuum, robust=connection.in_atomic_block)


class Migration(migrations.Migration):
    atomic = False

    dependencies = [
        ("approvals", "0002_encrypted_content"),
        ("audit", "0004_encrypted_content"),
        ("evals", "0002_encrypted_content"),
        ("knowledge", "0003_encrypted_content"),
        ("ledger", "0010_encrypted_content"),
        ("observe", "0004_encrypted_content"),
        ("outbox", "0002_encrypted_content"),
        ("policy", "0005_encrypted_content"),
        ("schedules", "0002_encrypted_content"),
        ("tools", "0003_encrypted_content"),
    ]

    operations = [migrations.RunPython(encrypt)]
