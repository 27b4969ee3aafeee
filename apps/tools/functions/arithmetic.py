"""Decimal arithmetic. The expression is parsed and walked, and never run as Python."""

import ast
import decimal
import operator
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from apps.tools.functions.base import Context, Function, FunctionError

DIGITS = 50

_OPERATORS: dict[type[ast.AST], Callable[..., Decimal]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: dict[str, Callable[..., Decimal]] = {
    "abs": abs,
    "min": min,
    "max": max,
    "sqrt": Decimal.sqrt,
    "round": lambda number, places=0: number.quantize(Decimal(1).scaleb(-int(places))),
}
_GRAMMAR = f"numbers, + - * / % ^, brackets, and the functions {', '.join(_FUNCTIONS)}"


def _calculate(arguments: dict[str, Any], context: Context) -> dict[str, str]:
    text = " ".join(arguments["expression"].replace("^", "**").split())
    with decimal.localcontext(prec=DIGITS, rounding=decimal.ROUND_HALF_UP, Emax=300, Emin=-300):
        try:
            result = _value(ast.parse(text, mode="eval").body, text).normalize() + 0
        except ArithmeticError:
            raise FunctionError(
                "This has no value: it divides by zero, is undefined or is too large."
            ) from None
        except (SyntaxError, ValueError, TypeError, LookupError, RecursionError, MemoryError):
            raise FunctionError(f"Use only {_GRAMMAR}.") from None
    if not result.is_finite():
        raise FunctionError("This has no finite value.")
    return {"result": f"{result:f}"}


def _value(node: ast.AST, text: str) -> Decimal:
    match node:
        case ast.Constant(value=int() | float()):
            # From the text, since Python has already rounded 0.1 to binary.
            return +Decimal(ast.get_source_segment(text, node) or "")
        case ast.UnaryOp(op, operand):
            return _OPERATORS[type(op)](_value(operand, text))
        case ast.BinOp(left, op, right):
            return _OPERATORS[type(op)](_value(left, text), _value(right, text))
        case ast.Call(ast.Name(name), given, []):
            return _FUNCTIONS[name](*(_value(item, text) for item in given))
    raise ValueError(node)


CALCULATE = Function(
    f"Work out an arithmetic expression, to {DIGITS} digits.",
    _calculate,
    {
        "type": "object",
        "properties": {
            "expression": {"type": "string", "maxLength": 1000, "description": f"It may use {_GRAMMAR}."}
        },
        "required": ["expression"],
    },
    effect="read",
)
