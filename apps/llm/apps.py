from django.apps import AppConfig


class LlmConfig(AppConfig):
    name = "apps.llm"

    def ready(self) -> None:
        from apps.llm.models import users_of
        from apps.tenancy.definitions import dependants

        dependants.append(users_of)
