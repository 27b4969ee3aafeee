from django.apps import AppConfig


class AuthServerConfig(AppConfig):
    name = "apps.authserver"

    def ready(self) -> None:
        from apps.authserver import app_sessions
        from apps.tenancy import members

        members.on_leaving.append(app_sessions.end_those_of)
