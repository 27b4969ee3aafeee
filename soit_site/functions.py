"""For packages that add function tools. See docs/tools.md."""

from apps.tools.functions import Context, Function, FunctionError

__all__ = ["Context", "Function", "FunctionError"]
