"""Adding up what was spent."""

import threading
from dataclasses import replace

from invocant.models.base import Usage
from invocant.models.model import Model


def priced(model: Model, usage: Usage) -> Usage:
    return usage if usage.usd or not usage.tokens else replace(usage, usd=model.cost(usage) or 0.0)


class Meter:
    """Prices are looked up only when somebody asks, since loading them takes longer than a short run."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._unpriced: list[tuple[Model | str, Usage]] = []
        self._by_model: dict[str, Usage] = {}

    def add(self, model: Model | str, usage: Usage) -> None:
        """With a name in place of a model, `usage` is priced already."""
        with self._lock:
            self._unpriced.append((model, usage))
        if len(self._unpriced) > 10_000:
            self.by_model()

    def by_model(self) -> dict[str, Usage]:
        with self._lock:
            unpriced, self._unpriced = self._unpriced, []
            for model, usage in unpriced:
                name = model if isinstance(model, str) else model.name
                cost = usage if isinstance(model, str) else priced(model, usage)
                self._by_model[name] = self._by_model.get(name, Usage()) + cost
            return dict(self._by_model)

    def total(self) -> Usage:
        return sum(self.by_model().values(), Usage())
