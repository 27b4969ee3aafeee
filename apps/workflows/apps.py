from django.apps import AppConfig


class WorkflowsConfig(AppConfig):
    name = "apps.workflows"

    def ready(self) -> None:
        from apps.ledger import executors, inheritance
        from apps.tenancy.definitions import dependants
        from apps.tools.mcp import pins
        from apps.workflows import definitions, execution, models, pinning, retrying

        executors.register(
            models.KIND, executors.Executor(pinning.pin, execution.execute, pinning.read_input)
        )
        inheritance.rules[models.KIND] = retrying.inherited_keys
        dependants.append(models.users_of)
        pins.on_accepted.append(definitions.WORKFLOWS.follow_pins)
