"""Splits text into the terms that keyword search matches. No I/O."""

import re
import unicodedata
from collections.abc import Callable
from itertools import filterfalse

import regex
import Stemmer

NO_STEMMING = "none"
LANGUAGES: list[str] = sorted({*Stemmer.algorithms(), NO_STEMMING} - {"porter", "dutch_porter"})

#: Scripts with no spaces between words or, in Korean, before word endings.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\u30fc\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}]--{_UNSPACED}]"
_WORD = regex.compile(rf"({_UNSPACED}+)|({_LETTER}+)(?:['\u2019]s\b)?", regex.VERSION1)
_COMPOUND = regex.compile(
    rf"(?<!{_LETTER})(?:{_LETTER}++(?:[-\u2010]{_LETTER}++)+|\d{{1,3}}(?:,\d{{3}})+|\p{{L}}(?:\+\+|#))",
    regex.VERSION1,
)
#: The same two for lower-case ASCII, which the standard library matches several times as fast.
_ASCII_WORD = re.compile(r"([a-z0-9]+)(?:'s\b)?")
_ASCII_COMPOUND = re.compile(
    r"(?<![a-z0-9])(?:[a-z0-9]++(?:-[a-z0-9]++)+|\d{1,3}(?:,\d{3})+|[a-z](?:\+\+|#))"
)
_JOINERS = regex.compile("[-,\u2010]")
_STROKED = str.maketrans("øłđ\u0131", "oldi")
_ACCENTS = regex.compile(r"(?<=[\p{Latin}\p{Greek}])\p{M}+")


def terms_in(text: str, language: str) -> list[str]:
    """Returns word stems, and compounds as one word too. Unspaced scripts give characters and pairs."""
    terms, words, text = [], [], unicodedata.normalize("NFKC", text).casefold()
    for unspaced, word in _WORD.findall(text):
        if word:
            words.append(word)
        else:
            terms += [*unspaced, *(unspaced[at : at + 2] for at in range(len(unspaced) - 1))]
    words += [_JOINERS.sub("", compound) for compound in _COMPOUND.findall(text)]
    stem = _stemmer(language)
    for word in words:
        # A stemmer may need the accents, and whoever searches may not type them.
        terms += [stem(word)] if word.isascii() else {_unaccented(stem(word)), stem(_unaccented(word))}
    return terms


def different_terms_in(text: str, language: str) -> list[str]:
    """Returns each of the terms of `terms_in` once, in far less time. Those of ASCII words come first."""
    # No term spans white space, so each piece is read once.
    pieces = dict.fromkeys(text.split())
    plain = " ".join(filter(str.isascii, pieces)).lower()
    words = _ASCII_WORD.findall(plain) + [_JOINERS.sub("", one) for one in _ASCII_COMPOUND.findall(plain)]
    terms = list(map(_stemmer(language), dict.fromkeys(words)))
    if others := " ".join(filterfalse(str.isascii, pieces)):
        terms += terms_in(others, language)
    return list(dict.fromkeys(terms))


def terms_to_find(text: str, language: str) -> list[str]:
    """Returns terms that `terms_in` gives for any text with all of these words, whatever its accents.

    A compound such as "follow-up" is found by its parts. One with a digit, such as "A-17", must be whole.
    """
    terms, words, text = [], [], unicodedata.normalize("NFKC", text).casefold()
    for unspaced, word in _WORD.findall(text):
        if word:
            words.append(word)
        else:
            terms += [unspaced[at : at + 2] for at in range(max(len(unspaced) - 1, 1))]
    whole = (one for one in _COMPOUND.findall(text) if not _JOINERS.sub("", one).isalpha())
    words += [_JOINERS.sub("", compound) for compound in whole]
    stem = _stemmer(language)
    return list(dict.fromkeys([*terms, *(stem(_unaccented(word)) for word in words)]))


def _stemmer(language: str) -> Callable[[str], str]:
    # A stemmer cannot be shared between threads. Its cache would take longer than the stemming.
    return str if language == NO_STEMMING else Stemmer.Stemmer(language, 0).stemWord


def _unaccented(word: str) -> str:
    bare = _ACCENTS.sub("", unicodedata.normalize("NFD", word)).translate(_STROKED)
    return unicodedata.normalize("NFC", bare)
