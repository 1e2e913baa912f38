"""How a call's output limit grows when replies are cut off."""

MOST_OUTPUT = 128_000  # tokens; as far as an output limit grows by itself


class OutputRoom:
    """The output limit that a call has come to need. It is 0 until a reply is cut off."""

    def __init__(self) -> None:
        self._steps: list[int] = []

    @property
    def tokens(self) -> int:
        return self._steps[-1] if self._steps else 0

    def grow(self, too_few: int) -> None:
        wanted = min(2 * max(too_few, self.tokens), MOST_OUTPUT)
        if wanted > max(too_few, self.tokens):
            self._steps.append(wanted)

    def step_back(self) -> None:
        self._steps.pop()
