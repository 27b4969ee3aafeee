"""Says in plain words why a condition does not compile."""

import re

from apps.core.data.key_order import code_tokens
from apps.core.data.text import suggest
from apps.policy.evaluation import TYPES

_UNKNOWN_NAME = re.compile(r"undeclared reference to '(\w+)'")
#: Each is a pattern over the code outside quotes, with the advice for it.
_HABITS = (
    (r"[\u2018\u2019\u201c\u201d]", "Use straight quotes around text, and not curly ones."),
    (r"(?<![=!<>])=(?!=)", "Write == to compare two values, >= for at least, and <= for at most."),
    (r"(?i)\bnot ?in\b", "Write !(value in list) for a value that is not in a list."),
    (r"(?i)\b(and|or|not)\b(?! ?\()", "Write && for and, || for or, and ! for not."),
    (r"[$€£]", "Write an amount as a plain number, such as 100."),
)
_BY_MESSAGE = {
    "unterminated string": "A quote is not closed.",
    "expecting ')'": "A bracket is not closed.",
    "EOF": "It stops in the middle. Finish the comparison, as in args.amount > 100.",
    "(double, int)": "Write both numbers in the same way, such as 500.0 beside one that has decimals.",
    "(int, double)": "Write both numbers in the same way, such as 500.0 beside one that has decimals.",
    "no matching overload": "It uses two kinds of value together that do not fit, such as text and a number.",
}


def explain(source: str, compilers_message: str) -> str:
    return f"{_advice(source, compilers_message)} This is not valid CEL: {compilers_message}.".lstrip()


def _advice(source: str, message: str) -> str:
    if unknown := _UNKNOWN_NAME.search(message):
        name = unknown[1][:64]
        if re.search(rf"\b{name}\s*\(", source):
            return f"There is no function {name}.{suggest(name, ['provenance', 'sum', 'size', 'contains'])}"
        return (
            f"Nothing is called {name}. For an argument write args.{name}, and put text in quotes. "
            f"It can use {', '.join(TYPES)}."
        )
    code = source
    for token in reversed(code_tokens(source)):
        if token["quote"] or token["raw"]:
            code = f"{code[: token.start()]}''{code[token.end() :]}"
    habits = (advice for pattern, advice in _HABITS if re.search(pattern, code))
    return next(habits, "") or next((advice for sign, advice in _BY_MESSAGE.items() if sign in message), "")
