from django.apps import AppConfig
from django.db.models.signals import post_migrate, pre_migrate


class ObserveConfig(AppConfig):
    name = "apps.observe"

    def ready(self) -> None:
        from apps.observe import planning
        from apps.observe.retention import erasing
        from apps.observe.seal import triggers
        from apps.outbox import consumers

        pre_migrate.connect(triggers.make_way, sender=self)
        post_migrate.connect(triggers.install, sender=self)
        post_migrate.connect(planning.describe_tables, sender=self)
        consumers.register(erasing.FILES, consumers.Consumer(erasing.delete_files, types=()))
