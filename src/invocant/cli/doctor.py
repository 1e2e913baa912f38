"""`invocant doctor`."""

import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from invocant.cli.flags import StoreFlag, flag
from invocant.cli.output import emit
from invocant.cli.stored import existing
from invocant.errors import InvocantError

ADVICE = {
    "sandbox": "It needs macOS or Linux with Landlock. On a machine that you can throw away, use --no-sandbox.",
    "model": "Choose one with INVOCANT_MODEL=provider/model or --model, and put its key in the environment.",
    "store": "Repair that, or choose another place with INVOCANT_STORE or --store.",
}


def doctor(
    model: Annotated[str | None, flag("Check this model in place of the default.", "M", "--model", "-m")] = None,
    store: StoreFlag = None,
) -> None:
    """Check the sandbox, the model and the store."""
    checks: list[Callable[[], list[str]]] = [_sandbox, partial(_model, model), partial(_store, store)]
    healthy = True
    for (name, advice), check in zip(ADVICE.items(), checks, strict=True):
        try:
            verdict, lines = "ok", check()
        except InvocantError as error:
            verdict, lines, healthy = "PROBLEM", [str(error), advice], False
        emit(f"{name:9}{verdict:9}" + f"\n{'':18}".join(lines))
    sys.exit(not healthy)


def _sandbox() -> list[str]:
    from invocant.sandbox.process import protections

    return ["It passed its self-check.", *(f"{name}: {state}" for name, state in protections().items())]


def _model(name: str | None) -> list[str]:
    from invocant.models import providers
    from invocant.models.model import Model, default_model

    model = default_model() if name is None else Model(name)
    model.context_window  # noqa: B018 - this finds a missing key or package
    if model.name == "local":
        from invocant.models.weights import DEFAULT

        return [f"{DEFAULT}, embedded", "It is small. For a stronger one, set INVOCANT_MODEL=provider/model."]
    host = urlsplit(providers.address(providers.split(model.name)[0], None)).netloc.rpartition("@")[2]
    return [f"{model.name} at {host}" if host else model.name, "No request was sent to it."]


def _store(location: str | None) -> list[str]:
    from invocant.journal.store import default_location

    store = existing(location)
    place = store.location if store else os.path.abspath(os.path.expanduser(default_location()))
    if "://" not in place:
        nearest = next(path for path in (Path(place), *Path(place).parents) if os.path.exists(path))
        if not os.access(nearest, os.W_OK) or not (store or nearest.is_dir()):
            raise InvocantError(f"The store at {place} cannot be written, because of {nearest}.")
    keyed = "are keyed" if os.environ.get("INVOCANT_STORE_KEY") else "are unkeyed; INVOCANT_STORE_KEY keys them"
    return [place if store else f"{place}, once something is stored", f"New records {keyed}."]
