"""Previews of ZIP archives. Nothing is unpacked."""

import zipfile
from pathlib import Path

from invocant.values.files.folder import listed
from invocant.values.files.report import Report


def describe(path: Path, name: str) -> Report:
    with zipfile.ZipFile(path) as archive:
        names = [member for member in archive.namelist() if not member.endswith("/")]
    return Report(f"a ZIP archive that holds {listed(names)}", expression=f"zipfile.ZipFile({name})")
