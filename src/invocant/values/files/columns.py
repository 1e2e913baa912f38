"""A column as the file spells it, before any library has converted it, and what is odd about it."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice, zip_longest

from invocant.values.files.cells import CODE, GAPS, GERMAN, NUMERAL, PANDAS_GAPS, WORDS, Notation, form_of, is_datum
from invocant.values.files.layout import Row
from invocant.values.files.report import label, note, quoted

_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")  # 1.234 and 1,234
_MAX_LABELS = 300  # different values of a column that is searched for other spellings of one


class Column:
    def __init__(self, cells: Iterable[str]) -> None:
        self.counts = Counter(cells)

    @cached_property
    def values(self) -> list[str]:
        """Each different cell that cannot be a gap, without its padding."""
        return [value for value in map(str.strip, self.counts) if value not in GAPS]

    @cached_property
    def numerals(self) -> list[str]:
        """Empty unless they are at least half of the values."""
        numerals = list(filter(NUMERAL.fullmatch, self.values))
        return numerals if len(numerals) * 2 >= len(self.values) else []

    @cached_property
    def is_code(self) -> bool:
        """Whether its digits name something, as those of a postcode or a telephone number do."""
        if len(self.numerals) < len(self.values):
            return False
        is_grouped_alike = len(set(map(len, self.values))) == 1 and re.fullmatch(r"\d+( \d+)+", self.values[0])
        return bool(is_grouped_alike) or any(map(CODE.fullmatch, self.values))

    def fits(self, notation: Notation) -> bool:
        return bool(self.values) and all(map(notation.pattern.fullmatch, self.values))

    def is_number(self, notation: Notation) -> bool:
        return self.fits(notation) and not self.is_code

    @cached_property
    def gaps(self) -> set[str]:
        """The cells that stand for a missing value. Among words, NA and None are words too."""
        first = self.values[:100]
        if self.values and len(self.numerals) == len(self.values):
            marks = GAPS
        elif sum(map(is_datum, first)) * 2 > len(first):
            marks = PANDAS_GAPS
        else:
            marks = PANDAS_GAPS - WORDS
        return {cell for cell in self.counts if cell.strip() in marks}

    @property
    def kept_words(self) -> list[str]:
        return sorted(word for word in WORDS - self.gaps if word in self.counts)


def columns_of(rows: Sequence[Row], width: int) -> list[Column]:
    cells = list(zip_longest(*rows, fillvalue=""))
    return [Column(cells[at] if at < len(cells) else [""] * len(rows)) for at in range(width)]


def notation_of(columns: list[Column], notations: Sequence[Notation], unsure_marks: str) -> Notation:
    """The first of those that read the most columns."""
    numeric = [column.numerals for column in columns if column.numerals and not column.is_code]

    def columns_read(notation: Notation) -> int:
        return sum(all(map(notation.pattern.fullmatch, numerals)) for numerals in numeric)

    if "." in unsure_marks and any(map(_has_thousands_points, numeric)):
        notations = (GERMAN, *notations)
    return notations[0] if columns_read(notations[0]) == len(numeric) else max(notations, key=columns_read)


def _has_thousands_points(numerals: list[str]) -> bool:
    """Whoever writes 1.200 for 1.2 does not write 850 for 850.000."""
    return any(map(str.isdigit, numerals)) and any(re.fullmatch(r"[1-9]\d{0,2}\.\d\d0", value) for value in numerals)


def ambiguities(named: dict[object, Column], notation: Notation, marks: str) -> Iterator[str]:
    """Numbers such as 1.234, where no other number shows what that one of `marks` means."""
    numbers = {name: column.values for name, column in named.items() if column.is_number(notation)}
    for mark in marks:
        marked = {name: found for name, values in numbers.items() if (found := [v for v in values if mark in v])}
        unsure = [name for name, values in marked.items() if all(map(_EITHER_WAY.fullmatch, values))]
        # Thousands commas find their way into files with decimal commas, so there each column speaks for itself.
        if unsure and (len(unsure) == len(marked) or mark == notation.decimal == ","):
            example = marked[unsure[0]][0]
            number = f"{notation.number(example):g}"
            yield note("ambiguous_number", column=label(unsure[0]), text=quoted(example), number=number)


def oddities(name: object, column: Column, notation: Notation) -> Iterator[str]:
    if not column.values or column.is_code or column.fits(notation):
        return
    stray = [value for value in column.values if not notation.pattern.fullmatch(value)]
    if all(map(_is_amount, stray)):
        yield note("numbers_as_text", column=label(name), examples=_examples(stray))
    elif len(stray) * 2 <= len(column.values):
        strays = set(stray)
        count = sum(times for cell, times in column.counts.items() if cell.strip() in strays)
        yield note("stray_text", column=label(name), count=count, examples=_examples(stray))
    elif alike := _spellings(column):
        yield note("spellings", column=label(name), examples=" and ".join(_told_apart(alike)))
    elif padded := [cell for cell in column.counts if cell != cell.strip() != "" and len(cell) <= 60]:
        yield note("padded", column=label(name), examples=quoted(padded[0]))


def _is_amount(value: str) -> bool:
    return len(value) < 40 and form_of(unicodedata.normalize("NFKC", value)) in ("number", "amount")


def _spellings(column: Column) -> list[str]:
    """Two cells that differ only in case, padding, a final period or their Unicode form."""
    seen: dict[str, str] = {}
    for cell in column.counts if len(column.counts) <= _MAX_LABELS else ():
        key = " ".join(unicodedata.normalize("NFKC", cell[:200]).casefold().split()).rstrip(".")
        if key and len(cell) < 200 and seen.setdefault(key, cell) != cell:
            return [seen[key], cell]
    return []


def _told_apart(pair: list[str]) -> list[str]:
    """Composed and decomposed accents look the same unless they are escaped."""
    look_alike = len({unicodedata.normalize("NFC", cell) for cell in pair}) == 1
    return [ascii(cell[:30]) if look_alike else quoted(cell) for cell in pair]


def _examples(values: Iterable[str]) -> str:
    return ", ".join(map(quoted, islice(values, 2)))
