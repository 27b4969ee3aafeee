from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True)
class Task:
    """Model calls and tool calls that form one conversation."""

    #: The conversation's name, which `GET /runs?thread_id=` takes.
    name: str
    #: The most that it may cost, in dollars.
    budget: str | None = None

    @property
    def headers(self) -> dict[str, str]:
        """For a client that is made within the task, and so needs no `Client.event_hooks`."""
        return {"X-Soit-Thread": self.name, **({} if self.budget is None else {"X-Soit-Budget": self.budget})}


current: ContextVar[Task | None] = ContextVar("soit_task", default=None)


def current_headers() -> dict[str, str]:
    return task.headers if (task := current.get()) else {}
