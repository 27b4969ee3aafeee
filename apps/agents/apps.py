from django.apps import AppConfig


class AgentsConfig(AppConfig):
    name = "apps.agents"

    def ready(self) -> None:
        from apps.agents import definitions, loop, models
        from apps.agents import pins as agents_pins
        from apps.ledger.journal import executors
        from apps.ledger.subjects import trials
        from apps.tenancy.definitions import dependants
        from apps.tools.mcp import pins

        executors.register(models.KIND, executors.Executor(agents_pins.pin, loop.execute, loop.read_input))
        trials.sections[models.KIND] = definitions.AGENTS
        dependants.append(models.users_of)
        pins.on_accepted.append(definitions.AGENTS.follow_pins)
