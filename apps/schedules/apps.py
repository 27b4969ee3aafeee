from django.apps import AppConfig


class SchedulesConfig(AppConfig):
    name = "apps.schedules"

    def ready(self) -> None:
        from apps.policy import holds
        from apps.schedules import models, scheduler
        from apps.tenancy.definitions import dependants

        dependants.append(models.users_of)
        holds.on_restore_hold_lifted.append(scheduler.skip_missed_firings)
