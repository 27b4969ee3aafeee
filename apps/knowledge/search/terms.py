"""Splits text into the terms that keyword search matches. No I/O."""

import unicodedata
from collections.abc import Callable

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
    words += [regex.sub("[-,\u2010]", "", compound) for compound in _COMPOUND.findall(text)]
    # A stemmer cannot be shared between threads.
    stem: Callable[[str], str] = str if language == NO_STEMMING else Stemmer.Stemmer(language).stemWord
    for word in words:
        # A stemmer may need the accents, and whoever searches may not type them.
        terms += [stem(word)] if word.isascii() else {_unaccented(stem(word)), stem(_unaccented(word))}
    return terms


def _unaccented(word: str) -> str:
    bare = _ACCENTS.sub("", unicodedata.normalize("NFD", word)).translate(_STROKED)
    return unicodedata.normalize("NFC", bare)
