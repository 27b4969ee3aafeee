"""Applies migrations with the same SQL as Django's `migrate`, several times as fast.

After each operation Django rebuilds every model class that is related to the changed one, which here is
nearly all of them. Most operations need only one model and the keys that it refers to, so this builds those.
"""

import copy
from collections.abc import Collection
from typing import Any

from django.core.management.sql import emit_pre_migrate_signal
from django.db import connection, migrations
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.operations.base import Operation
from django.db.migrations.state import ModelState, ProjectState
from django.db.migrations.utils import field_is_referenced, resolve_relation

#: An app's label and the name of one of its migrations, or of one of its models.
Key = tuple[str, str]


def apply(nodes: Collection[Key] | None = None) -> None:
    """Applies those of `nodes` that are not yet applied, or all if None.

    It does not send `post_migrate`, so it adds no permissions or triggers.
    """
    executor = MigrationExecutor(connection)
    loader = executor.loader
    loader.check_consistent_history(connection)
    executor.recorder.ensure_schema()
    state, plan = ProjectState(real_apps=loader.unmigrated_apps), []
    for migration, _ in executor.migration_plan(loader.graph.leaf_nodes(), clean_start=True):
        key = (migration.app_label, migration.name)
        if key in loader.applied_migrations:
            migration.mutate_state(state, preserve=False)
        elif nodes is None or key in nodes:
            plan.append(migration)
    forwards = [(migration, False) for migration in plan]
    emit_pre_migrate_signal(0, False, connection.alias, apps=state.clone().apps, plan=forwards)
    for migration in plan:
        narrowed = copy.copy(migration)
        narrowed.operations = [_Narrowed(operation) for operation in migration.operations]
        state = executor.apply_migration(state, narrowed)
        # A restore is one transaction, and PostgreSQL alters no table that has foreign key checks pending.
        if connection.vendor == "postgresql":
            connection.check_constraints()


class _Narrowed(Operation):
    """An operation that is given only the models that it needs."""

    def __init__(self, operation: Operation) -> None:
        self.operation = operation
        self.atomic = operation.atomic  # type: ignore[misc]

    def state_forwards(self, app_label: str, state: ProjectState) -> None:
        self.operation.state_forwards(app_label, state)

    def database_forwards(
        self, app_label: str, schema_editor: Any, from_state: ProjectState, to_state: ProjectState
    ) -> None:
        model = _only_model(self.operation, app_label, to_state)
        # Copies, because a state whose classes were built keeps rebuilding them.
        before, after = (
            _with_targets(model, one) if model else one.clone() for one in (from_state, to_state)
        )
        # Build the old classes first: SQLite orders a table's columns by when their fields were made.
        _ = before.apps
        self.operation.database_forwards(app_label, schema_editor, before, after)


def _only_model(operation: Operation, app_label: str, state: ProjectState) -> Key | None:
    """Returns the one model whose table the operation changes, or None if it may reach others."""
    match operation:
        case migrations.CreateModel():
            return app_label, operation.name_lower
        case migrations.AddField() | migrations.AddIndex() | migrations.AddConstraint():
            return app_label, operation.model_name_lower
        case migrations.RemoveIndex() | migrations.RenameIndex() | migrations.RemoveConstraint():
            return app_label, operation.model_name_lower
        case migrations.AlterModelOptions() | migrations.AlterUniqueTogether():
            return app_label, operation.name_lower
        case migrations.AlterField():
            model = (app_label, operation.model_name_lower)
            return None if field_is_referenced(state, model, (operation.name, operation.field)) else model
    return None


def _with_targets(model: Key, state: ProjectState) -> ProjectState:
    """Returns a state with only this model, and the keys of those that it refers to."""
    found: dict[Key, ModelState] = {}
    waiting = [model]
    while waiting:
        key = waiting.pop()
        if key in found or key not in state.models:
            continue
        # A model that inherits, such as a proxy, may use any field of its parent.
        is_whole = key == model or _inherits(state.models[model])
        found[key] = state.models[key] if is_whole else _only_keys(state.models[key])
        relations = [field.remote_field for field in found[key].fields.values() if field.remote_field]
        names: list[object] = [*found[key].bases, *(one.model for one in relations)]
        names += [getattr(one, "through", None) for one in relations]
        waiting += [resolve_relation(name, *key) for name in names if isinstance(name, str)]
    return ProjectState(found)


def _inherits(model: ModelState) -> bool:
    return any(isinstance(base, str) for base in model.bases)


def _only_keys(model: ModelState) -> ModelState:
    """Returns the model with only what a foreign key needs of it: its table's name and its unique fields."""
    fields = [(name, field) for name, field in model.fields.items() if field.unique]
    options = {name: value for name, value in model.options.items() if name in ("db_table", "proxy")}
    return ModelState(model.app_label, model.name, fields, options, model.bases)
