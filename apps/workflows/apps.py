from django.apps import AppConfig


class WorkflowsConfig(AppConfig):
    name = "apps.workflows"

    def ready(self) -> None:
        from apps.ledger.actions import reruns
        from apps.ledger.journal import executors, retry_reuse
        from apps.ledger.subjects import trials
        from apps.tenancy.definitions import dependants
        from apps.tools.mcp import pins
        from apps.workflows import definitions, execution, identity, models
        from apps.workflows import pins as workflows_pins
        from apps.workflows import retry_reuse as workflows_retry_reuse

        executors.register(
            models.KIND, executors.Executor(workflows_pins.pin, execution.execute, workflows_pins.read_input)
        )
        retry_reuse.rules[models.KIND] = workflows_retry_reuse.inherited_keys
        reruns.retry_checks.append(identity.require_same_in_retry)
        trials.sections[models.KIND] = definitions.WORKFLOWS
        dependants.append(models.users_of)
        pins.on_accepted.append(definitions.WORKFLOWS.follow_pins)
