from django.apps import AppConfig


class PolicyConfig(AppConfig):
    name = "apps.policy"

    def ready(self) -> None:
        from apps.policy import models, revisions
        from apps.tenancy import changes, definitions

        changes.listeners.append(revisions.record)
        definitions.dependants.append(models.users_of)
