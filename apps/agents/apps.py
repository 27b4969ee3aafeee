from django.apps import AppConfig


class AgentsConfig(AppConfig):
    name = "apps.agents"

    def ready(self) -> None:
        from apps.agents import loop, models, pinning, services
        from apps.ledger import executors
        from apps.tenancy.definitions import dependants
        from apps.tools.mcp import pins

        executors.register(models.KIND, executors.Executor(pinning.pin, loop.execute, loop.read_input))
        dependants.append(models.users_of)
        pins.on_accepted.append(services.follow_pins)
