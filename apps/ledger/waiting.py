import asyncio
from contextlib import suppress

from apps.core.loop import in_database, stopping
from apps.ledger import live
from apps.ledger.models import Run
from apps.ledger.statuses import ENDED, WAITING_FOR_A_PERSON

MAX_WAIT_SECONDS = 120


async def wait_for_rest(run_id: str, seconds: float) -> None:
    """Returns once the run has ended or waits for a person, or when the time is up."""
    at_rest = Run.objects.filter(id=run_id, status__in=ENDED | WAITING_FOR_A_PERSON)
    with suppress(TimeoutError):
        async with live.subscribe(run_id) as news, asyncio.timeout(seconds):
            while not (await in_database(at_rest.exists) or stopping.is_set()):
                while (message := await news.next()) and message["type"] != "events":
                    pass
