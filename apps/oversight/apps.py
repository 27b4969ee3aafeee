from django.apps import AppConfig


class OversightConfig(AppConfig):
    name = "apps.oversight"

    def ready(self) -> None:
        from apps.observe.retention import still_needed
        from apps.oversight import models
        from apps.oversight.siem import backlog
        from apps.tenancy.definitions import dependants

        dependants.append(models.users_of)
        still_needed.awaited_by.append(backlog.unsent_among)
