"""Answers in OpenAI's streaming format, for an `Upstream`."""

import json

from tests.support.upstream import Answer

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


def whole(text, **more):
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    envelope = {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": "fast-1"}
    return Answer({**envelope, "choices": [choice], "usage": {**USAGE, "total_tokens": 110}, **more})


def response(text, name="resp_1", before=()):
    """Of the Responses API."""
    part = {"type": "output_text", "text": text, "annotations": []}
    message = {"id": f"msg_{name}", "type": "message", "role": "assistant", "content": [part]}
    usage = {"input_tokens": 100, "input_tokens_details": {"cached_tokens": 40}, "output_tokens": 10}
    return {
        "id": name,
        "object": "response",
        "status": "completed",
        "output": [*before, message],
        "usage": usage,
    }


def responds(*pieces):
    done = response("".join(pieces))
    [item], place = done["output"], {"item_id": "msg_resp_1", "output_index": 0, "content_index": 0}
    return streams(
        {"type": "response.created", "response": {**done, "output": [], "usage": None}},
        {"type": "response.output_item.added", "output_index": 0, "item": {**item, "content": []}},
        {"type": "response.content_part.added", **place, "part": {**item["content"][0], "text": ""}},
        *(
            {"type": "response.output_text.delta", **place, "delta": piece, "logprobs": []}
            for piece in pieces
        ),
        {"type": "response.output_text.done", **place, "text": "".join(pieces), "logprobs": []},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": done},
    )
