"""The questions of InfiAgent-DABench (Hu et al., ICML 2024), the type that each asks for, and the rule for scoring."""

import json
import random
import re
from contextlib import suppress
from dataclasses import dataclass, make_dataclass
from pathlib import Path

FIELD = re.compile(r"@(\w+)\[(.*?)\]", re.DOTALL)  # such as @mean_age[value]
# The first of these that the description of a field matches gives its type.
KINDS = {
    r"\blists?\b|_list\b|\blist_|\.\.\.|separated by comma|comma.separated": list[int | float | str],
    r"\bboolean\b": bool,
    r"\bstrings?\b|\beither\b": str,
    r"\bintegers?\b": int,
    r"\bnumbers?\b|float|decimal": float,
}


@dataclass
class Question:
    id: int
    task: str  # the question, its constraints and its format, word for word
    file: Path
    fields: dict[str, object]  # the type of each
    expected: dict[str, str]

    @property
    def returns(self):
        return make_dataclass("Answer", self.fields.items())

    def accepts(self, answer):
        """Every labelled value must be equal as text or within 1e-6."""
        given = self._values(answer)
        return all(name in given and _equal(given[name], value) for name, value in self.expected.items())

    def _values(self, answer):
        """An answer may be a dict, text in the question's format, or the bare value of the only field."""
        if isinstance(answer, dict):
            return {name.lstrip("@"): value for name, value in answer.items()}
        if isinstance(answer, str) and (found := FIELD.findall(answer)):
            return dict(found)
        return dict.fromkeys(self.fields, answer) if len(self.fields) == 1 else {}


def load(folder, seed):
    """The questions in an order that depends only on the seed."""
    labels = {row["id"]: dict(row["common_answers"]) for row in _rows(folder / "da-dev-labels.jsonl")}
    questions = [
        Question(
            id=row["id"],
            task="\n".join([row["question"], row["constraints"], row["format"]]),
            file=folder / "da-dev-tables" / row["file_name"],
            fields=fields_of(row["format"]),
            expected=labels[row["id"]],
        )
        for row in sorted(_rows(folder / "da-dev-questions.jsonl"), key=lambda row: row["id"])
    ]
    random.Random(seed).shuffle(questions)
    return questions


def fields_of(format):
    """A type for each field, from the format alone. Where that does not say, a number or a text will do."""
    fields = {}
    for field in FIELD.finditer(format):
        description = _description(field, format).lower()
        kinds = (kind for words, kind in KINDS.items() if re.search(words, description))
        fields.setdefault(field[1], next(kinds, float | str))
    return fields


def _description(field, format):
    """A field's placeholder, and the rest of the sentence that first mentions it outside brackets."""
    placeholder = field[2]
    prose = FIELD.sub("", format)
    sentence = r"(.*?\b(?:is|are|be)\b.*?)(?:\.\s|;|\n|\bwhere\b|, and\b|\band \"|$)"
    for name in (placeholder, field[1]):
        if mention := re.search(rf"(?<!\w){re.escape(name)}(?!\w){sentence}", prose):
            return f"{placeholder} {mention[1]}"
    return placeholder


def _rows(file):
    return [json.loads(line) for line in file.read_text("utf-8").splitlines()]


def _equal(given, expected):
    text = ", ".join(map(str, given)) if isinstance(given, list) else str(given)
    with suppress(ValueError):
        if abs(float(text) - float(expected)) < 1e-6:
            return True
    return text == expected
