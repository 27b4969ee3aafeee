"""Converts each operation of a description into a tool's definition, or says why it cannot. No I/O."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import parse_qsl, quote, urlsplit

from apps.core.data.canonical import digest
from apps.core.drf.serializers import validated
from apps.core.errors import Invalid
from apps.core.http.precedence import giving_way
from apps.tools.http.fields import METHODS, HttpSerializer
from apps.tools.http.paths import placeholders
from apps.tools.openapi import swagger
from apps.tools.openapi.bodies import add_body
from apps.tools.openapi.description import Description, Unsupported, flag
from apps.tools.openapi.drafts import Draft
from apps.tools.openapi.parameters import add_parameters
from apps.tools.openapi.schemas import Schemas
from apps.tools.openapi.security import security_of

NO_SERVER = "The description names no server by a whole URL. Give base_url."

_OTHER_METHODS = ("HEAD", "OPTIONS", "TRACE", "QUERY")
_MALFORMED = "Its description is malformed."
_MISTAKES = (AttributeError, TypeError, LookupError, ValueError, RecursionError)
_MOST_WARNINGS = 10
#: The start of a server's URL, which may lack its scheme or be a variable.
_ORIGIN = re.compile(r"\A([^/]*://[^/?]*|[^/]*[.:{][^/]*)")
#: Stands in for a missing server, so that the rest of an operation is still checked.
_ANY_SERVER = "https://example.com"


@dataclass(frozen=True)
class Operation:
    #: Its `operationId`, or else its method and path.
    id: str
    method: str
    path: str
    summary: str = ""
    #: The tool's definition, without `name` and `auth`. None if the operation has a `problem`.
    tool: dict[str, Any] | None = None
    problem: str = ""
    #: What the tool leaves out, or does otherwise than described.
    warnings: list[str] = field(default_factory=list)
    #: The ways to authenticate that are described, each like a tool's `auth` without its secret.
    auth: list[dict[str, Any]] = field(default_factory=list)

    def name_with(self, prefix: str) -> str:
        name = re.sub(r"[^A-Za-z0-9-]+", "_", prefix + self.id).strip("_-") or "operation"
        return name if len(name) <= 64 else f"{name[:55]}_{digest(name)[:8]}"


def operations_of(document: Any, base_url: str = "") -> list[Operation]:
    reader = _Reader(Description(document), base_url)
    # Azure's descriptions keep apart the paths that have a query.
    paths = [document.get(key) for key in ("paths", "x-ms-paths")]
    found = [
        operation
        for some in paths
        for path, item in giving_way(some.items() if isinstance(some, dict) else ())
        if not path.startswith("x-")
        for operation in reader.operations_at(path, item)
    ]
    if not found:
        raise Invalid({"document": "It has no operations under 'paths'. Check that the file is whole."})
    return found


class _Reader:
    def __init__(self, description: Description, base_url: str) -> None:
        self._description, self._schemas, self._base_url = description, Schemas(description), base_url

    def operations_at(self, path: str, given: Any) -> Iterator[Operation]:
        try:
            item = self._description.follow(given) or {}
            described = [(key.upper(), operation) for key, operation in item.items()]
            self._description.count(len(described))
        except (Unsupported, AttributeError) as why:
            yield Operation(path, "", path, problem=str(why) if isinstance(why, Unsupported) else _MALFORMED)
            return
        for method, operation in described:
            if method not in (*METHODS, *_OTHER_METHODS):
                continue
            facts = operation if isinstance(operation, dict) else {}
            name, summary = (
                str(facts.get("operationId") or f"{method} {path}"),
                str(facts.get("summary") or ""),
            )
            listed = Operation(name[:500].strip(), method, path, summary[:1000])
            try:
                yield self._read(listed, item, operation)
            except Unsupported as why:
                yield replace(listed, problem=str(why))
            except Invalid as error:
                yield replace(listed, problem=f"Its request cannot be made. {error.message}")
            except _MISTAKES:
                yield replace(listed, problem=_MALFORMED)

    def _read(self, listed: Operation, item: dict[str, Any], operation: dict[str, Any]) -> Operation:
        if listed.method not in METHODS:
            raise Unsupported(f"A tool cannot send {listed.method}. It can send {', '.join(METHODS)}.")
        draft, security = Draft(self._description, self._schemas), security_of(self._description, operation)
        parameters, body = self._parameters_and_body(item, operation)
        path = _url_path(listed.path, parameters)
        parameters = _not_fixed(draft, parameters, path)
        add_parameters(draft, parameters, placeholders(path), security.credentials)
        if body:
            add_body(draft, listed.method, body)
        server = self._server(draft, item, operation)
        http = {
            "method": listed.method,
            "url": (server or _ANY_SERVER).rstrip("/") + path,
            # An empty query keeps a request with no body from being given one.
            **{
                part: one
                for part, one in draft.http.items()
                if one or (part == "query" and not draft.http.get("body"))
            },
        }
        texts = dict.fromkeys(
            str(operation[part]).strip() for part in ("summary", "description") if operation.get(part)
        )
        self._description.count(300 + 30 * len(draft.http["styles"]))
        tool = {
            "description": "\n\n".join(texts)[:10_000],
            "effect": "read" if listed.method == "GET" else "write",
            "input_schema": draft.input_schema(),
            # What saving would refuse is refused here, while the operations are listed.
            "http": validated(HttpSerializer, http),
        }
        warnings = list(dict.fromkeys([*security.warnings, *draft.warnings]))
        if len(warnings) > _MOST_WARNINGS:
            warnings[_MOST_WARNINGS - 1 :] = [
                f"There are {len(warnings) - _MOST_WARNINGS + 1} more warnings."
            ]
        found = replace(listed, warnings=warnings, auth=security.ways)
        return replace(found, tool=tool) if server else replace(found, problem=NO_SERVER)

    def _parameters_and_body(
        self, item: dict[str, Any], operation: dict[str, Any]
    ) -> tuple[list[dict[str, Any]], Any]:
        given = [*(item.get("parameters") or ()), *(operation.get("parameters") or ())]
        self._description.count(100 * len(given))
        # An operation's parameter replaces its path's. A header's name has no case.
        by_place = {
            (one["in"], one["name"].lower() if one["in"] == "header" else one["name"].strip()): one
            for one in map(self._description.follow, given)
        }
        if self._description.is_swagger:
            return swagger.parameters_and_body(self._description.root, operation, list(by_place.values()))
        return list(by_place.values()), self._description.follow(operation.get("requestBody"))

    def _server(self, draft: Draft, item: dict[str, Any], operation: dict[str, Any]) -> str:
        """The URL that the operation's path follows. It is empty if only the user can say."""
        root = self._description.root
        described = (
            swagger.server_url(root, operation)
            if self._description.is_swagger
            else _first_server([operation, item, root])
        )
        is_its_own = bool(root.get("servers")) and described != _first_server([root])
        described = f"https:{described}" if described.startswith("//") else described
        is_whole = described.startswith(("http://", "https://")) and not {"{", "?", "#"} & set(described)
        if not self._base_url:
            return described if is_whole else ""
        has_a_path = bool(urlsplit(self._base_url).path.strip("/"))
        if described.startswith("/") and not has_a_path:
            return self._base_url.rstrip("/") + described
        if not has_a_path and (rest := _ORIGIN.sub("", described).rstrip("/")):
            draft.warnings.append(
                f"The base URL lacks {rest[:100]}, which the described server's URL ends with."
            )
        elif is_its_own:
            draft.warnings.append(
                f"It has a server of its own, {described[:100]}, which the base URL replaces."
            )
        return self._base_url


def _first_server(places: list[dict[str, Any]]) -> str:
    """A variable that has no default keeps its braces."""
    server: Any = next((place["servers"][0] for place in places if place.get("servers")), {"url": ""})
    variables = server.get("variables") or {}
    return re.sub(
        r"\{([^{}]+)\}",
        lambda name: str(variables.get(name[1], {}).get("default", name[0])),
        server["url"][:2001],
    )


def _url_path(path: str, parameters: list[dict[str, Any]]) -> str:
    """A path as a URL has it. Some descriptions add a query or a fragment, to tell operations apart."""
    if not path.startswith("/") or "{{" in path:
        raise Unsupported("Its path must start with a slash, and have single braces round each parameter.")
    path, _, query = path.partition("#")[0].partition("?")
    pieces = re.split(r"(\{[^{}/]+\})", path)
    pieces[::2] = [quote(piece, safe="/{}:@!$&'()*+,;=%") for piece in pieces[::2]]
    given = {one["name"]: one for one in parameters if one["in"] == "query"}

    def is_fixed(pair: str) -> bool:
        name, _, value = pair.partition("=")
        return name not in given or not ("{" in value or flag(given[name], "required"))

    fixed = "&".join(filter(is_fixed, query.split("&")))
    return "".join(pieces) + (f"?{quote(fixed, safe='=&%{}/:,+')}" if fixed else "")


def _not_fixed(draft: Draft, parameters: list[dict[str, Any]], path: str) -> list[dict[str, Any]]:
    """Leaves out each parameter that the path's own query sets."""
    names = {name for name, _ in parse_qsl(path.partition("?")[2], keep_blank_values=True)}
    fixed = {id(one): one["name"] for one in parameters if one["in"] == "query" and one["name"] in names}
    draft.warnings += [f"The path sets {name[:100]}, so it is not an argument." for name in fixed.values()]
    return [one for one in parameters if id(one) not in fixed]
