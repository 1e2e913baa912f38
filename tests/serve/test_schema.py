import json
import random

import jsonschema
import pytest
from pydantic import create_model
from pydantic_core import to_jsonable_python

from invocant import invoke
from invocant.serve.refusal import Refusal
from invocant.serve.schema import return_type
from invocant.testing import Scripted
from invocant.values.returns import Mismatch, coerce, describe

LEAVES = [
    {"type": "string", "minLength": 2, "pattern": "^a"},
    {"type": ["integer", "null"], "minimum": 1, "multipleOf": 2},
    {"type": "number", "exclusiveMaximum": 2, "description": "small"},
    {"type": "boolean"},
    {"type": "null"},
    {"enum": ["a", 4, None]},
    {"const": "ab"},
    {},
]


def some_schema(rng, depth):
    match rng.randrange(5) if depth else 0:
        case 1:
            return {"type": "array", "items": some_schema(rng, depth - 1), "maxItems": 2}
        case 2:
            return {"anyOf": [some_schema(rng, depth - 1) for _ in range(2)]}
        case 3:
            fields = {name: some_schema(rng, depth - 1) for name in rng.sample(["x", "a b", "_y"], rng.randrange(3))}
            required = rng.sample(list(fields), rng.randint(0, len(fields)))
            others = rng.random() < 0.5
            return {"type": "object", "properties": fields, "required": required, "additionalProperties": others}
    return rng.choice(LEAVES)


def some_value(rng, depth):
    match rng.randrange(4) if depth else 0:
        case 1:
            return [some_value(rng, depth - 1) for _ in range(rng.randrange(4))]
        case 2:
            return {name: some_value(rng, depth - 1) for name in rng.sample(["x", "a b", "_y"], rng.randrange(3))}
    return rng.choice(["a", "ab", "b", 0, 1, 4, 1.5, True, None])


def test_the_type_agrees_with_a_json_schema_validator():
    rng, accepted = random.Random(6), 0
    for _ in range(200):
        schema = some_schema(rng, 3)
        kind, validator = return_type(json.dumps(schema)), jsonschema.Draft202012Validator(schema)
        assert describe(kind)
        for value in (some_value(rng, 3) for _ in range(30)):
            try:
                result = to_jsonable_python(coerce(kind, value))
            except Mismatch:
                assert not validator.is_valid(value), (schema, value)
            else:
                accepted += 1
                assert validator.is_valid(result), (schema, value)
    assert accepted > 500


def test_a_tuple_field_keeps_its_length_and_the_type_of_each_place():
    kind = return_type(json.dumps(create_model("Cell", at=tuple[int, str]).model_json_schema()))
    assert "tuple[int, str]" in describe(kind)
    assert coerce(kind, {"at": [1, "a"]}) == {"at": (1, "a")}
    for wrong in [1], [1, "a", 2], ["a", 1]:
        with pytest.raises(Mismatch):
            coerce(kind, {"at": wrong})


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "array", "uniqueItems": True},
        {"type": "array", "prefixItems": [{}]},
        {"type": "array", "prefixItems": [{}], "minItems": 1, "maxItems": 2},
        {"minimum": 3},
        {"type": "string", "pattern": "("},
        {"type": "string", "format": "email"},
        {"type": "integer", "minimum": "x"},
        {"$ref": "other.json"},
        {"$ref": "#/nowhere"},
        {"$ref": "#"},
        {"anyOf": []},
        {"type": "object", "properties": 3},
    ],
)
def test_a_rule_that_cannot_be_enforced_is_refused(schema):
    with pytest.raises(Refusal):
        return_type(json.dumps(schema))


@pytest.mark.parametrize(("form", "text"), [("date", "2030-01-02"), ("date-time", "2030-01-02T03:04:05Z")])
@pytest.mark.parametrize("number", [86400, 86400.0, "86400", "8.64e4"])
def test_a_number_does_not_pass_for_a_date(form, text, number):
    kind = return_type(json.dumps({"type": "object", "properties": {"when": {"type": "string", "format": form}}}))
    model = Scripted([f"return {{'when': {value!r}}}" for value in (number, text)])
    assert invoke(kind, model, "When?")["when"].year == 2030
