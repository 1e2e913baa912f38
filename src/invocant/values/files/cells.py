"""The ways in which a table's cells spell numbers, dates and gaps."""

import re
from dataclasses import dataclass
from functools import cached_property

# What pandas reads as missing unless it is told otherwise. Two of them are also a continent, a code or an answer.
WORDS = frozenset({"NA", "None"})
PANDAS_GAPS = WORDS | {"", "N/A", "n/a", "NULL", "null", "NaN", "nan", "-NaN", "-nan", "<NA>", "#N/A", "#NA"}
PANDAS_GAPS |= {"#N/A N/A", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"}
# What else stands for a gap among numbers.
GAPS = PANDAS_GAPS | {"-", "--", "\u2013", "\u2014", "?", ".", "..", "na", "n.a.", "N.A.", "none", "\\N"}
GAPS |= {"#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"}

_SPACES = " \u00a0\u202f"
_DIGITS = rf"[.,]?[0-9][0-9.,'{_SPACES}]*"
_CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹]|USD|EUR|GBP|CHF)"
# A number in some notation.
NUMERAL = re.compile(rf"[-+]?(?:{_DIGITS}(?:e[-+]?[0-9]+)?|inf|infinity)", re.IGNORECASE)
# The same with what people add: $5, (5), 5-, 5%, 5 kg.
AMOUNT = re.compile(rf"[-+(\u2212]?{_CURRENCY}?\s?[-\u2212]?[.,]?\d[\d.,'{_SPACES}]*(?:[%$€£°]?[^\W\d]{{0,3}})[-)]?")
DATE = re.compile(r"(?:\d{1,4}[-/. ](?:\d\d?|[A-Za-z]{3,9})[-/. ]\d{1,4}|[A-Za-z]{3,9} \d\d?,? +\d{4})(?:[T ].{4,30})?")
YEAR = re.compile(r"(?:19|20)\d\d")
# Digits that would not survive as a number: a leading zero, a telephone's plus, more than a float holds, 12E4.
CODE = re.compile(r"0[0-9].*|\+[0-9]{8,}|[0-9]{16,}|[0-9]+E[0-9]+")
_OTHER_DATA = re.compile(r"(?i)true|false|\d\d?:\d\d(?::\d\d)?|\d{4}-\d\d|[\w.+-]+@[\w-]+\.[\w.]+|https?://\S+")


_FORMS = {"number": NUMERAL, "date": DATE, "amount": AMOUNT, "other": _OTHER_DATA}


def form_of(cell: str) -> str:
    """Which kind of datum a cell is; empty for words."""
    cell = cell.strip()
    return next((name for name, form in _FORMS.items() if len(cell) < 200 and form.fullmatch(cell)), "")


def is_datum(cell: str) -> bool:
    return bool(form_of(cell))


@dataclass(frozen=True)
class Notation:
    thousands: str = ""
    decimal: str = "."

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        group = re.escape(self.thousands)
        point = re.escape(self.decimal)
        inner = "{2,3}" if self.thousands == "," else "{3}"  # 12,34,567 in India
        whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{inner})*{group}\d{{3}})" if group else r"\d+"
        number = rf"(?:{whole}(?:{point}\d*)?|{point}\d+)(?:e[-+]?\d+)?"
        return re.compile(rf"[-+]?(?:{number}|inf|infinity)", re.ASCII | re.IGNORECASE)

    def number(self, cell: str) -> float | None:
        cell = cell.strip()
        if not self.pattern.fullmatch(cell):
            return None
        return float(cell.replace(self.thousands, "").replace(self.decimal, "."))


PLAIN = Notation()
ENGLISH = Notation(thousands=",")
_DECIMAL_COMMA = Notation(decimal=",")
GERMAN = Notation(thousands=".", decimal=",")
_RARER = (GERMAN, Notation("'"), *(Notation(space, point) for space in _SPACES for point in ",."))
# In order of preference. A file is separated by semicolons because its numbers have decimal commas.
NOTATIONS = (PLAIN, ENGLISH, _DECIMAL_COMMA, *_RARER)
SEMICOLON_NOTATIONS = (PLAIN, _DECIMAL_COMMA, ENGLISH, *_RARER)
