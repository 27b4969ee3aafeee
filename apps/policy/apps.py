from django.apps import AppConfig


class PolicyConfig(AppConfig):
    name = "apps.policy"

    def ready(self) -> None:
        from apps.outbox import dispatch
        from apps.policy import holds, models, revisions
        from apps.tenancy import changes, definitions, workspaces

        changes.listeners.append(revisions.record)
        definitions.dependants.append(models.users_of)
        workspaces.by_workspace.append(models.has_budgets_by_workspace)
        dispatch.withheld.append(holds.restored_workspaces)
