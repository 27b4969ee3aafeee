from django.apps import AppConfig


class ToolsConfig(AppConfig):
    name = "apps.tools"

    def ready(self) -> None:
        from apps import ports
        from apps.ledger.access.targets import tables
        from apps.ledger.actions import reruns
        from apps.ledger.models import StepType
        from apps.policy import arguments
        from apps.tenancy.definitions import dependants
        from apps.tools import signatures, targets
        from apps.tools.http import identity
        from apps.tools.models import Tool
        from apps.tools.parts import users_of

        dependants.append(users_of)
        tables["tool"] = Tool
        ports.register_direct(StepType.TOOL, targets.resolve, targets.read_arguments)
        reruns.retry_checks.append(identity.require_same_in_retry)
        arguments.sources.append(signatures.signatures)
