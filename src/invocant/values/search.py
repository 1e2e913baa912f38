"""Ranked search over a history.

Scoring every turn that holds a common word is too slow, in SQLite's FTS5 as well. So the words' weights are first
summed for all turns at once, with an int as a row of bits, and only the best turns get a full BM25 score.
"""

from __future__ import annotations

import re
import unicodedata
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice, pairwise
from math import log

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003134f"
_LETTERS = rf"(?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])++"  # \w leaves out the vowel signs of Indic scripts.
_TOKEN = re.compile(rf"[{_UNSPACED}]+|{_LETTERS}(?:[-_.@/:#+]{_LETTERS})*|[\u2600-\u27bf\U0001f300-\U0001faff]")
_IS_UNSPACED = re.compile(f"[{_UNSPACED}]").match
_IS_ID = re.compile(r"(?=.*[-_.@/:#+])(?=.*[\d_.@/])|(?=.*\d)(?=.*[a-z])...").match
_ENDINGS = [
    re.compile(rf"(?<=\w{{{keep}}})(?:{endings})$")
    for keep, endings in [(3, "(?<![su])s"), (3, "ing|(?<!e)ed|ly"), (4, "ment|ness|(?<=[st])ion"), (3, "ie|[eiy]")]
]
_SHOWN = re.compile(r"«turn \d+: [^«»\n]*+(?:«(?!turn )[^«»\n]*+)*+»?")
_SEARCH = re.compile(r"""(?<!\bre)\.search\(\s*+(?:query\s*=\s*)?(?:f?("[^"\n]*"|'[^'\n]*')|(\w+))""")
_PIECES = re.compile(r"""(\n|\\n|['"], ['"])""")
_FILLER = re.compile(
    r"(?i)(?<!\S)(?:what|which|who|whose|where|when|why|how|do|does|did|is|are|was|were|the|a|an|of|to|that|i|it)(?:'s)?(?=\s)"
)
_MAX_TERMS = 64
_MAX_SCANNED = 20_000  # Characters of a turn in which words count for being close together.
_NEAR = 40
_SHORTLIST = 100
_Weights = dict[str, float]


@lru_cache(maxsize=1 << 14)
def _terms(token: str) -> tuple[str, ...]:
    """What a token is filed under: its stem, the parts and joints of an id, or characters and their pairs."""
    if _IS_UNSPACED(token):
        return (*token, *map("".join, pairwise(token)))
    token = unicodedata.normalize("NFKD", token.casefold())
    token = re.sub("[\u0300-\u036f]", "", token)
    parts = re.split(r"([-_.@/:#+])", token)
    if len(parts) > 1:
        joints = {"".join(parts[at : at + 3]) for at in range(0, len(parts) - 2, 2)}
        return (*map(_stem, parts[::2]), *sorted(joints | {token}))
    return (_stem(token),)


def _stem(word: str) -> str:
    if not word.isalpha():
        return word
    if not word.isascii():  # Most other languages inflect at the end too.
        return word[:6]
    for ending in _ENDINGS:
        word = ending.sub("", word)
    return word[:-1] if len(word) > 3 and word[-1] == word[-2] else word


def _terms_of(text: str) -> list[str]:
    return list(chain.from_iterable(map(_terms, _TOKEN.findall(unicodedata.normalize("NFKC", text)))))


class Index:
    def __init__(self) -> None:
        self.texts: list[tuple[str, ...]] = []
        self.lengths = array("I")
        self.total_length = 0
        self.postings: dict[str, array[int]] = {}  # A turn's number for each time that it holds the term.
        self.bitmaps: dict[str, bytearray] = {}  # Kept only for common terms; others are quick to make.

    def add(self, response: str, output: str, exception: str | None) -> None:
        output = _SHOWN.sub("", output)
        if searches := _SEARCH.findall(response):
            response, output = self._without_echoes(response, output, searches)
        turn = len(self.texts)
        texts = (output, exception or "", response)
        terms = _terms_of("\n".join(texts))
        self.texts.append(texts)
        self.lengths.append(len(terms))
        self.total_length += len(terms)
        common = max(256, turn // 64)
        for term in terms:
            turns = self.postings.get(term)
            if turns is None:
                turns = self.postings[term] = array("I")
            turns.append(turn)
            if (bitmap := self.bitmaps.get(term)) is not None:
                if len(bitmap) <= turn >> 3:
                    bitmap += bytes((turn >> 3) + 64 - len(bitmap))
                bitmap[turn >> 3] |= 1 << (turn & 7)
            elif len(turns) > common:
                self.bitmaps[term] = _bitmap(turns)

    def _without_echoes(self, response: str, output: str, searches: list[tuple[str, str]]) -> tuple[str, str]:
        """A turn that searched, less its queries and the lines that it copied from earlier turns."""
        response = _SEARCH.sub("(", response)
        if names := "|".join(name for _, name in searches[:20] if name):
            response = re.sub(rf"""\b(?:{names}) ?(?:= ?f?["']|in [\[(]).*""", "", response)
        queries = {query[1:-1] for query, _ in searches}
        pieces = _PIECES.split(output)
        pieces[::2] = ["" if piece in queries or self._is_copy(piece, response) else piece for piece in pieces[::2]]
        return response, "".join(pieces)

    def _is_copy(self, line: str, code: str) -> bool:
        line = line.strip(" []()'\".…")
        caption, _, rest = line.partition(": ")
        if rest and len(caption) < 30 and f"{caption}:" in code[:2000]:
            line = rest
        places = []
        if (label := re.match(r"\D{0,8}(\d{1,9})\W+(.+)", line)) and int(label[1]) < len(self.texts):
            places.append((int(label[1]), label[2]))
        if known := [self.postings[term] for term in _terms_of(line) if term in self.postings]:
            rarest = min(known, key=len)
            places += [(turn, line) for turn in {*rarest[:4], *rarest[-4:]}]
        return any(part in text for turn, part in places for text in self.texts[turn])

    def search(self, query: str, k: int) -> list[tuple[int, str]]:
        """The best turns, each with an excerpt."""
        # The words that make it a question would find earlier questions sooner than the answer.
        terms = self._query_terms(_FILLER.sub("", query)) or self._query_terms(query)
        rows = {term: self._row(term) for term in terms}
        if k <= 0 or not rows:
            return []
        size = len(self.texts)
        weights = {term: log(1 + (size - (n := row.bit_count()) + 0.5) / (n + 0.5)) for term, row in rows.items()}
        bonus = 8 * sum(weights.values())  # More than all the words together can score.
        ids = [term for term in weights if _IS_ID(term)]
        weights |= {term: bonus * (1 + weights[term]) for term in ids}
        unit = min(max(weights.values()) / 256, 0.25)
        totals = _add_rows((rows[term], max(1, round(weight / unit))) for term, weight in weights.items())
        marks = _marks(query, weights)
        scores = {turn: self._score(turn, weights, ids, marks) for turn in _highest(totals, max(k, _SHORTLIST))}
        ranked = sorted(scores, key=lambda turn: (scores[turn][0], turn), reverse=True)
        # Facts get corrected, so late turns that match about as well are always shown. The last may be the question.
        most = max(covered for _, covered in scores.values())
        newest = sorted(ranked, reverse=True)
        near, full = ([turn for turn in newest if scores[turn][1] >= share * most] for share in (0.8, 0.99))
        shown = list(dict.fromkeys([ranked[0], near[0], *full[:2], *ranked]))[:k]
        best = sorted(shown, key=lambda turn: (scores[turn][0], turn), reverse=True)
        return [(turn, _excerpt(self.texts[turn], self._held(marks, turn))) for turn in best]

    def _query_terms(self, query: str) -> list[str]:
        known = [term for term in dict.fromkeys(_terms_of(query)) if term in self.postings]
        return sorted(known, key=lambda term: len(self.postings[term]))[:_MAX_TERMS]

    def _row(self, term: str) -> int:
        return int.from_bytes(self.bitmaps.get(term) or _bitmap(self.postings[term]), "little")

    def _count(self, term: str, turn: int) -> int:
        turns = self.postings.get(term, ())
        return bisect_right(turns, turn) - bisect_left(turns, turn)

    def _held(self, marks: _Weights, turn: int) -> _Weights:
        """Without the terms that a turn lacks, which could still be found inside its other words."""
        needs = {mark: [_terms(word)[-1] for word in mark.split()] if " " in mark else [mark] for mark in marks}
        return {mark: marks[mark] for mark, terms in needs.items() if all(self._count(term, turn) for term in terms)}

    def _score(self, turn: int, weights: _Weights, ids: list[str], marks: _Weights) -> tuple[float, float]:
        """A turn's BM25 score, and the plain sum of its terms' weights. Both gain from words that are close."""
        damping = 1.2 * (0.25 + 0.75 * self.lengths[turn] * len(self.texts) / self.total_length)
        text = "\n".join(part[:_MAX_SCANNED] for part in self.texts[turn]).lower()
        score = covered = 2 * _densest(text, self._held(marks, turn), 3)[0] if len(weights) > 1 else 0.0
        for term, weight in weights.items():
            if count := self._count(term, turn):
                score += weight if term in ids else weight * count * 2.2 / (count + damping)
                covered += weight
        return score, covered


def _marks(query: str, weights: _Weights) -> _Weights:
    """What to look for in a turn's text, weightiest first: terms, and neighbours in the query such as a full name."""
    words = [(word, weights.get(_terms(word)[-1], 0)) for word in _TOKEN.findall(query.lower())]
    pairs = {f"{a} {b}": (x + y) / 2 for (a, x), (b, y) in pairwise(words) if x and y}
    return dict(sorted((weights | pairs).items(), key=lambda mark: -mark[1])[:12])


def _densest(text: str, marks: _Weights, repeats: int) -> tuple[float, int]:
    """The most weight of different marks around one place, and that place. A stem starts its word, so `find` does."""
    present = {mark: weight for mark, weight in marks.items() if mark in text}
    places = []
    for mark in islice(present, repeats + 1):
        at = -1
        for _ in range(repeats - 1):
            if (at := text.find(mark, at + 1)) < 0:
                break
            places.append(at)
        else:
            places.append(text.rfind(mark))
    best = 0.0, 0
    for at in places:
        near = text[max(at - _NEAR, 0) : at + _NEAR]
        best = max(best, (sum([weight for mark, weight in present.items() if mark in near]), at))
    return best


def _bitmap(turns: array[int]) -> bytearray:
    bitmap = bytearray((turns[-1] >> 3) + 1)
    for turn in turns:
        bitmap[turn >> 3] |= 1 << (turn & 7)
    return bitmap


def _add_rows(weighted: Iterable[tuple[int, int]]) -> list[int]:
    """Long addition for all turns at once: bit t of `digits[d]` is binary digit d of turn t's total."""
    digits = [0] * 40
    for row, weight in weighted:
        for place in range(weight.bit_length()):
            carry = row if weight >> place & 1 else 0
            while carry:
                digits[place], carry = digits[place] ^ carry, digits[place] & carry
                place += 1
    return digits


def _highest(digits: list[int], count: int) -> Iterator[int]:
    """The `count` turns with the highest totals above zero. Ties go to the latest and the earliest in turn."""
    above = tied = 0
    for digit in digits:
        tied |= digit
    for digit in reversed(digits):
        if (above | (tied & digit)).bit_count() > count:
            tied &= digit
        else:
            above |= tied & digit
            tied &= ~digit
    for row in above, tied:
        while row and count:
            turn = (row & -row if count % 4 == 1 else row).bit_length() - 1
            row ^= 1 << turn
            count -= 1
            yield turn


def _excerpt(texts: tuple[str, ...], marks: _Weights, width: int = 240) -> str:
    """The stretch of a turn around its best match."""
    text = "\n".join(filter(None, texts))
    start = 0
    if len(text) > width:
        _, at = _densest(text.lower() if text.isascii() else _fold(text), marks, 10)
        start = max(0, min(at - width // 3, len(text) - width))
    return "…" * (start > 0) + " ".join(text[start : start + width].split()) + "…" * (start + width < len(text))


def _fold(text: str) -> str:
    """Lower case without accents, with every character still in its place."""
    letters = (letter for letter in set(text) if not _IS_UNSPACED(letter))
    return text.translate({ord(letter): unicodedata.normalize("NFKD", letter.casefold())[0] for letter in letters})
