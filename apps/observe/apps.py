from django.apps import AppConfig
from django.db.models.signals import post_migrate, pre_migrate


class ObserveConfig(AppConfig):
    name = "apps.observe"

    def ready(self) -> None:
        from apps.observe import sqlite_stats
        from apps.observe.retention import eraser, periods
        from apps.observe.seal import triggers
        from apps.outbox import consumers
        from apps.policy import definitions

        pre_migrate.connect(triggers.drop_before_migrating, sender=self)
        post_migrate.connect(triggers.install, sender=self)
        post_migrate.connect(sqlite_stats.describe_tables, sender=self)
        consumers.register(eraser.FILES, consumers.Consumer(eraser.delete_files, types=()))
        definitions.content_free_checks.append(periods.is_content_free)
