"""Answers in OpenAI's streaming format, for a `FarSide`."""

import json

from tests.support.far_side import Answer

USAGE = {"prompt_tokens": 100, "completion_tokens": 10}
EVENT_STREAM = {"Content-Type": "text/event-stream"}


def event(data):
    return f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n".encode()


def delta(**parts):
    return {"choices": [{"index": 0, "delta": parts}]}


def ending(reason="stop", usage=USAGE):
    finish = {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}
    return [finish, *([{"choices": [], "usage": usage}] if usage else []), "[DONE]"]


def streams(*chunks):
    return Answer(b"".join(map(event, chunks)), headers=EVENT_STREAM)


def says(*pieces, usage=USAGE):
    return streams(*(delta(content=piece) for piece in pieces), *ending(usage=usage))


def says_slowly(first, go_on, rest):
    """Streams `first`, and `rest` only once the event `go_on` is set."""

    def pieces():
        yield event(delta(content=first))
        go_on.wait(60)
        yield from map(event, [delta(content=rest), *ending()])

    return Answer(pieces(), headers=EVENT_STREAM)


def tool_call(name, arguments, index=0, call_id=None):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    function = {"name": name, "arguments": text}
    return delta(tool_calls=[{"index": index, "id": call_id or f"call_{index}", "function": function}])


def calls(*named_arguments):
    """Each is a tool's name and its arguments."""
    pieces = [tool_call(name, arguments, index) for index, (name, arguments) in enumerate(named_arguments)]
    return streams(*pieces, *ending("tool_calls"))
