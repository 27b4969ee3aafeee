"""Wraps a function so that each call to it is authorised first, and reported afterwards."""

import dataclasses
import functools
import inspect
import json
import uuid
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any

from soit_client import tasks, tool_calls
from soit_client.connection import Connection, Operation
from soit_client.errors import ApprovalPending, SoitError, Unreachable

#: As many as the API takes.
_MOST_DEFAULTS = 200


@dataclasses.dataclass
class GovernedFunction:
    connection: Connection
    function: Callable[..., Any]
    name: str
    effect: str
    ignored: Collection[str]
    approval_seconds: float
    report_within_seconds: float
    #: By conversation and arguments, the idempotency keys of the calls that were left waiting for approval.
    _pending: dict[str, list[str]] = dataclasses.field(default_factory=dict)

    def wrapper(self) -> Callable[..., Any]:
        if inspect.isgeneratorfunction(self.function) or inspect.isasyncgenfunction(self.function):
            raise TypeError(f"{self.name} is a generator, so its call has no one outcome. Return a list.")
        connection = self.connection

        def call(*args: Any, **kwargs: Any) -> Any:
            call_id = connection.run(self._authorise(args, kwargs))
            try:
                result = self.function(*args, **kwargs)
            except Exception as error:
                connection.run(self._report(call_id, error=error))
                raise
            if inspect.iscoroutine(result):
                # An async function under a decorator that is not. It has yet to run.
                return finish(call_id, lambda: result)
            connection.run(self._report(call_id, result))
            return result

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            call_id = await connection.run_async(self._authorise(args, kwargs))
            return await finish(call_id, lambda: self.function(*args, **kwargs))

        async def finish(call_id: str, start: Callable[[], Awaitable[Any]]) -> Any:
            try:
                result = await start()
            except Exception as error:
                await connection.run_async(self._report(call_id, error=error))
                raise
            await connection.run_async(self._report(call_id, result))
            return result

        return functools.wraps(self.function)(
            call_async if inspect.iscoroutinefunction(self.function) else call
        )

    def _authorise(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Operation[str]:
        named = self._named(args, kwargs)
        try:
            arguments = _as_json(named)
        except (TypeError, ValueError) as error:
            message = f"An argument of {self.name} cannot be sent as JSON: {error} Name it in `ignore`."
            raise TypeError(message) from None
        defaults = [name for name, value in self._defaults().items() if arguments.get(name) == value]
        same_call = json.dumps([tasks.current_headers().get("X-Soit-Thread"), arguments], sort_keys=True)
        keys = self._pending.pop(same_call, [])
        was_pending, key = bool(keys), keys.pop() if keys else str(uuid.uuid4())
        if keys:
            self._pending[same_call] = keys
        body = {
            "tool": self.name,
            "arguments": arguments,
            "defaults": [*defaults, *_unset_in(named, "")][:_MOST_DEFAULTS],
            "effect": self.effect,
            "report_within_seconds": self.report_within_seconds,
        }
        try:
            return (
                yield from tool_calls.authorise(self.connection, body, key=key, seconds=self.approval_seconds)
            )
        except SoitError as error:
            if isinstance(error, ApprovalPending) or (was_pending and _is_temporary(error)):
                self._pending.setdefault(same_call, []).append(key)
            raise

    def _named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Rules see what the function will get, so its defaults too."""
        signature = inspect.signature(self.function)
        bound, named = signature.bind(*args, **kwargs), dict[str, Any]()
        bound.apply_defaults()
        for name, value in bound.arguments.items():
            is_the_rest = signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
            named |= {**value, **named} if is_the_rest else {name: value}
        return {name: value for name, value in named.items() if name not in ("self", *self.ignored)}

    def _defaults(self) -> dict[str, Any]:
        defaults = {}
        for name, parameter in inspect.signature(self.function).parameters.items():
            if parameter.default is not parameter.empty:
                with suppress(TypeError, ValueError):
                    defaults[name] = _as_json(parameter.default)
        return defaults

    def _report(self, call_id: str, result: Any = None, error: Exception | None = None) -> Operation[None]:
        if error is not None:
            return tool_calls.report(self.connection, call_id, "failed", f"{type(error).__name__}: {error}")
        try:
            result = _as_json(result)
        except (TypeError, ValueError, RecursionError):
            result = repr(result)
        return tool_calls.report(self.connection, call_id, "succeeded", result)


def _is_temporary(error: SoitError) -> bool:
    return isinstance(error, Unreachable) or error.code == "ON_HOLD" or error.status in (429, 503)


def _unset_in(value: Any, path: str) -> Iterator[str]:
    """The dotted paths of the fields of Pydantic models that have their defaults."""
    if (given := getattr(value, "model_fields_set", None)) is not None:
        yield from (path + name for name, _ in value if name not in given)
        value = {name: field for name, field in value if name in given}
    parts = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for name, part in parts:
        yield from _unset_in(part, f"{path}{name}.")


def _as_json(value: Any) -> Any:
    return json.loads(json.dumps(value, default=_plain, allow_nan=False))


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    match value:
        case Enum():
            return value.value
        case Decimal():
            return float(value)
        case date() | time():
            return value.isoformat()
        case uuid.UUID() | PurePath():
            return str(value)
    raise TypeError(f"It is a {type(value).__name__}.")
