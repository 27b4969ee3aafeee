"""JSON-RPC errors of the MCP server."""

from typing import Any

PARSE_ERROR, INVALID_REQUEST, HEADER_MISMATCH = -32700, -32600, -32020


class RpcError(Exception):
    def __init__(self, code: int, message: str, data: Any = None, status: int = 200) -> None:
        self.status = status
        self.error = {"code": code, "message": message, **({} if data is None else {"data": data})}

    @classmethod
    def raise_for(cls, rejection: Any) -> None:
        """Raises if one of the SDK's checks returned a rejection."""
        if hasattr(rejection, "code"):
            raise cls(rejection.code, rejection.message, rejection.data, 400)
