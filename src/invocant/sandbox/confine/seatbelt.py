"""Confinement on macOS. It offers the zygote the same functions as `linux`."""

import ctypes
import os

from .spec import Spec

library = ctypes.CDLL("/usr/lib/libSystem.B.dylib")


def prepare() -> None:
    library.sandbox_init_with_parameters  # noqa: B018 - fail at the start if the system lacks it


def confine(spec: Spec, scratch: str, companions: tuple[str, ...], tag: int) -> None:
    confine_files(spec, scratch, companions)  # one profile covers everything


def confine_files(spec: Spec, scratch: str, companions: tuple[str, ...] = ()) -> None:
    with open(os.path.join(os.path.dirname(__file__), "seatbelt.sb")) as file:
        profile = file.read()
    # Paths are parameters, so that no file name is ever read as a rule.
    parameters = {"NETWORK": str(spec.network), "SUBPROCESS": str(spec.subprocess)}
    readable = spec.system + spec.read + companions
    for paths, rights in (readable, "file-read*"), ((*spec.write, scratch), "file-read* file-write*"):
        for path in paths:
            name = f"PATH{len(parameters)}"
            parameters[name] = path
            profile += f'(allow {rights} file-map-executable (subpath (param "{name}")))\n'
    profile += "(deny file-write-setugid)\n"  # the last rule that matches wins
    words = [os.fsencode(word) for pair in parameters.items() for word in pair]
    array, error = (ctypes.c_char_p * (len(words) + 1))(*words), ctypes.c_char_p()
    if library.sandbox_init_with_parameters(profile.encode(), ctypes.c_uint64(0), array, ctypes.byref(error)):
        raise OSError(f"Seatbelt refused the profile: {os.fsdecode(error.value or b'')}")
