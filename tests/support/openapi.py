"""Imports small API descriptions, and reads what their tools send."""

from email import message_from_bytes

TEXT, NUMBER, FILE = {"type": "string"}, {"type": "integer"}, {"type": "string", "format": "binary"}
FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"


def list_of(items):
    return {"type": "array", "items": items}


def object_of(**properties):
    return {"type": "object", "properties": properties}


def takes(media, schema=None, **encoding):
    content = {} if schema is None else {"schema": schema, "encoding": encoding}
    return {"requestBody": {"content": {media: content}}}


def described(operation, path="/x", method="post", **root):
    """A description whose one operation is named `it`. `root` may say that it is Swagger."""
    version = {} if "swagger" in root else {"openapi": "3.1.0"}
    return {**version, "paths": {path: {method: {"operationId": "it", **operation}}}, **root}


def bring(api, document, *operations, **options):
    body = {"document": document, "operations": operations, **options}
    return api.post("/imports/openapi", body)["operations"]


def sent_by(api, upstream, tool, arguments):
    answer = api.invoke(tool, arguments)
    assert answer.json().get("status") == "succeeded", answer.text
    return upstream.received[-1]


def parts_of(request):
    """Each part's name, file name, Content-Type and bytes."""
    message = message_from_bytes(
        f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode() + request.body
    )
    return [
        (
            part.get_param("name", header="Content-Disposition"),
            part.get_filename(),
            part["Content-Type"],
            part.get_payload(decode=True),
        )
        for part in message.get_payload()
    ]
