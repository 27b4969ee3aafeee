import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Breaker:
    """A circuit breaker.

    While a service is failing, one thread at a time tries it and others fail at once.
    """

    def __init__(self) -> None:
        self._failure = ""
        self._trial = threading.Lock()

    @property
    def is_failing(self) -> bool:
        return bool(self._failure)

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Guards one use of the service. Only a `ConnectionError` from the block counts as a failure."""
        if (failure := self._failure) and not self._trial.acquire(blocking=False):
            raise ConnectionError(failure)
        outcome = ""
        try:
            yield
        except ConnectionError as error:
            outcome = str(error) or type(error).__name__
            raise
        finally:
            self._failure = outcome
            if failure:
                self._trial.release()
