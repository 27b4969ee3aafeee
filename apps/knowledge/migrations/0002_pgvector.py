"""Turns pgvector on where the server has it and the role may. Search works without it."""

from contextlib import suppress
from typing import Any

from django.db import DatabaseError, migrations, transaction


def turn_on(apps: Any, editor: Any) -> None:
    if editor.connection.vendor == "postgresql":
        with suppress(DatabaseError), transaction.atomic():
            editor.execute("CREATE EXTENSION IF NOT EXISTS vector")


class Migration(migrations.Migration):
    dependencies = [("knowledge", "0001_initial")]

    operations = [migrations.RunPython(turn_on, migrations.RunPython.noop)]
