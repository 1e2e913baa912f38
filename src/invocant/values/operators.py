"""The operations on a host object, each named as its special method is without the underscores."""

COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
SHIFTS = ("lshift", "rshift")
ARITHMETIC = ("add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", *SHIFTS)
BINARY = (*ARITHMETIC, "divmod")
REFLECTED = tuple(f"r{op}" for op in BINARY)
IN_PLACE = tuple(f"i{op}" for op in ARITHMETIC)
WITH_OPERAND = (*COMPARISONS, *BINARY, *REFLECTED, *IN_PLACE)

UNARY = ("neg", "pos", "abs", "invert", "round", "trunc", "floor", "ceil")
CONVERSIONS = ("bool", "int", "float", "complex", "index", "bytes", "fspath")
TEXT = ("str", "repr", "format")
ITEMS = ("len", "contains", "getitem", "setitem", "delitem", "iter", "reversed", "next")
ALL = (*WITH_OPERAND, *UNARY, *CONVERSIONS, *TEXT, *ITEMS, "enter", "exit")

# Stands for the id of a host object when the subject is a copied record, sent as the first argument.
RECORD = "record"
# Has the host make such a record, or assign to a field that is validated.
BUILD = "build"
# Public in all but name: the underscore only keeps them apart from the fields of a named tuple or row.
ROW_ATTRIBUTES = ("_asdict", "_fields", "_mapping", "_replace")
# Asks what kind of object a reference stands for, if it was stored without that.
TRAITS = "traits"
# How `call` is asked for with a time limit. The seconds follow.
CALL_WITHIN = "call within "
