from django.apps import AppConfig


class ToolsConfig(AppConfig):
    name = "apps.tools"

    def ready(self) -> None:
        from apps.tenancy.definitions import dependants
        from apps.tools.models import users_of

        dependants.append(users_of)
