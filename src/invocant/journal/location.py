"""What names a store. Light, so that a signature can use it without loading SQLAlchemy."""

import os
from typing import TYPE_CHECKING, TypeAlias, Union

if TYPE_CHECKING:
    from invocant.journal.store import Store

# A SQLite file, a PostgreSQL URL or an open store. None is the default store.
Location: TypeAlias = Union[str, os.PathLike[str], "Store", None]
