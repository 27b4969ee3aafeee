from django.apps import AppConfig


class ToolsConfig(AppConfig):
    name = "apps.tools"

    def ready(self) -> None:
        from apps import ports
        from apps.ledger.models import StepType
        from apps.tenancy.definitions import dependants
        from apps.tools import targets
        from apps.tools.parts import users_of

        dependants.append(users_of)
        ports.register_direct(StepType.TOOL, targets.resolve, targets.read_arguments)
