"""From text to the terms that keyword search matches. Pure."""

import unicodedata

import regex
import Stemmer

NO_STEMMING = "none"
LANGUAGES: list[str] = sorted({*Stemmer.algorithms(), NO_STEMMING} - {"porter", "dutch_porter"})

#: No space marks their words, or in Korean their endings.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\u30fc\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}]--{_UNSPACED}]"
_WORD = regex.compile(rf"({_UNSPACED}+)|({_LETTER}+)(?:['\u2019]s\b)?", regex.VERSION1)
_ACCENTS = regex.compile(r"(?<=[\p{Latin}\p{Greek}])\p{M}+")


def terms_in(text: str, language: str) -> list[str]:
    """Words by their stems. Of unspaced scripts, each character and each pair."""
    terms, words = [], []
    for unspaced, word in _WORD.findall(unicodedata.normalize("NFKC", text).casefold()):
        if word:
            words.append(word)
        else:
            terms += [*unspaced, *(unspaced[at : at + 2] for at in range(len(unspaced) - 1))]
    if language != NO_STEMMING:
        # One may not be shared between threads.
        words = Stemmer.Stemmer(language).stemWords(words)
    return [*terms, *(word if word.isascii() else _unaccented(word) for word in words)]


def _unaccented(word: str) -> str:
    return _ACCENTS.sub("", unicodedata.normalize("NFD", word))
