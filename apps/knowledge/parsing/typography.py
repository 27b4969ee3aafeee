"""Restores the meaning that a text gets from its font: raised numbers, and the Symbol font. No I/O."""

import re

_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
_GREEK = "ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖαβχδεφγηιϕκλμνοπθρστυϖωξψζ"
_SIGNS = {
    **{0x40: "≅", 0xA2: "\u2032", 0xA3: "≤", 0xA5: "∞", 0xAB: "↔", 0xAC: "←", 0xAD: "↑", 0xAE: "→"},
    **{0xAF: "↓", 0xB2: "″", 0xB3: "≥", 0xB4: "\xd7", 0xB7: "•", 0xB8: "÷", 0xB9: "≠", 0xBA: "≡"},
    **{0xBB: "≈", 0xC6: "∅", 0xD2: "®", 0xD3: "©", 0xD4: "™", 0xD6: "√", 0xDE: "⇒", 0xE5: "∑"},
}
_SYMBOL: dict[int, int | str] = {**str.maketrans(_LETTERS, _GREEK), **_SIGNS}
#: Word often stores these characters from U+F000 on.
_PRIVATE = {0xF000 + code: code for code in range(0x20, 0x100)}


def raised(text: str) -> str:
    """Returns a superscript as plain text. Otherwise 10 to the 6th would read as 106."""
    return f"^{text}" if re.fullmatch(r"\W?\d+", text) else text


def in_symbol_font(text: str) -> str:
    """Returns what the Symbol font shows for a text. Otherwise 5 μg would read as 5 mg."""
    return text.translate(_PRIVATE).translate(_SYMBOL)
