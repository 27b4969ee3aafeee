from django.apps import AppConfig


class SchedulesConfig(AppConfig):
    name = "apps.schedules"

    def ready(self) -> None:
        from apps.schedules import models
        from apps.tenancy.definitions import dependants

        dependants.append(models.users_of)
