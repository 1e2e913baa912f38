"""What comes of a result that names a working file, or shows an image, and does not deliver it."""

import warnings
from collections import Counter
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from invocant.core import prompt
from invocant.core.doubts import was_told
from invocant.hooks.base import Outcome
from invocant.journal.events import CellDone
from invocant.replay.namespace import Namespace
from invocant.values.attachments import DOCUMENTS, Answer, File, files_in


def checked(namespace: Namespace, done: CellDone, value: Any, is_conversation: bool) -> Outcome:
    """Such a result is sent back only once, since it may be right as it is."""
    files = files_in(value)
    if name := _ambiguous_name(files):
        return Outcome(done.output, prompt.note("same_name", name=name))
    record = namespace.record
    delivered = {*record.delivered, *(file.digest for file in files)}  # the host makes files of paths
    paths = [ref.name for ref in done.named if ref.digest not in delivered]
    if paths and not was_told(namespace, prompt.note("undelivered")):
        how = "how_in_conversation" if is_conversation else "how_in_result"
        advice = prompt.note(how if namespace.delivers else "how_in_text", path=paths[0])
        return Outcome(done.output, f"{prompt.note('undelivered')} {', '.join(paths)}. {advice}")
    if done.shown and namespace.delivers and not (paths or files or was_told(namespace, prompt.note("unseen"))):
        return Outcome(done.output, prompt.note("unseen"))
    if paths and namespace.delivers and isinstance(value, str):
        with suppress(ValueError):  # one is still being written
            value = Answer(value, [*files, *map(namespace.working_file, paths)])
            paths = []
    if paths:
        warnings.warn(f"The result names {', '.join(paths)!a}, which the model did not deliver.", stacklevel=1)
    return Outcome(done.output, returned=True, value=value)


def _ambiguous_name(files: list[File]) -> str | None:
    """One that different files share and a report uses. Without their folders, its link could be to either."""
    counts = Counter(file.name for file in files)
    shared = [name for name, count in counts.items() if count > 1]
    if not shared:
        return None
    texts = [unquote(file.data.decode(errors="replace")) for file in files if file.media_type in DOCUMENTS]
    return next((name for name in shared if any(name in text for text in texts)), None)
