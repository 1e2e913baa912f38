"""What must be neither copied nor lent."""

from invocant.values.codec.checks import Untransferable

_REMEDIES = {
    "LazyFrame": "give the DataFrame that .collect() makes",
    "Expr": "give the DataFrame or Series that it makes",
    "Dataset": "give the Table that .to_table() makes, or a Path to its files",
    "Scanner": "give the Table that .to_table() makes",
    "RecordBatchReader": "give the Table that .read_all() makes",
    "ParquetFile": "give the Table that .read() makes, or a Path to the file",
    "ParquetDataset": "give the Table that .read() makes, or a Path to its files",
    "Buffer": "give its .to_pybytes()",
}
_LIBRARIES = {
    "polars": "give a plain polars DataFrame or Series, or other data",
    "pyarrow": "give a plain Arrow Table or Array, or other data",
}


def refuse_table_object(value: object) -> None:
    if reason := table_refusal(type(value)):
        raise Untransferable(reason)


def table_refusal(kind: type) -> str | None:
    """Why an object of polars or pyarrow is refused, given that the codec has no form for it.

    Behind a reference its operators would mean something else, and its methods would read and write the host's files.
    """
    bases = [base for base in kind.__mro__ if _library(base) in _LIBRARIES]
    if not bases or issubclass(kind, BaseException):
        return None
    library = _library(bases[0])
    remedy = next((_REMEDIES[base.__name__] for base in bases if base.__name__ in _REMEDIES), _LIBRARIES[library])
    return f"a {kind.__name__} object of {library} cannot be copied: {remedy}"


def _library(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]
