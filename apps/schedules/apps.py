from django.apps import AppConfig


class SchedulesConfig(AppConfig):
    name = "apps.schedules"

    def ready(self) -> None:
        from apps.policy import holds
        from apps.schedules import models, principals, scheduler
        from apps.tenancy import recovery, workspace_changes
        from apps.tenancy.definitions import dependants

        dependants.append(models.users_of)
        holds.on_restore_hold_lifted.append(scheduler.skip_missed_firings)
        recovery.on_takeover.append(principals.pause_all_of)
        workspace_changes.on_unarchived.append(scheduler.skip_archived_times)
