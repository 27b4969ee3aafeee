"""For packages that add function tools. See docs/guides/build/tools.md."""

from apps.tools.functions.base import Context, Function, FunctionError

__all__ = ["Context", "Function", "FunctionError"]
