"""The message that starts a call: its inputs, the advice that they call for, and last what is asked."""

import re
from collections.abc import Mapping

from invocant.core import showing, surroundings
from invocant.core.prompt import Wording
from invocant.core.settings import Settings
from invocant.hooks.base import Call
from invocant.hooks.limits import Limits
from invocant.models.model import Model

LARGE = 16_000  # characters; an input of more cannot be printed in one turn


class Briefing:
    """Writes what one call is told about itself."""

    def __init__(self, call: Call, settings: Settings, returns: str | None, is_conversation: bool) -> None:
        self.wording = Wording.of(settings.prompts, call.model)
        self._lines = self.wording.lines
        self._call = call
        self._settings = settings
        self._backend = settings.backend
        self._returns = returns
        self._is_conversation = is_conversation

    def for_system_message(self) -> str:
        return "" if self.wording.has_fixed_opening else self._surroundings()

    def task(
        self, instructions: dict[str, str], previews: dict[str, str], unseen: Mapping[str, int], has_tools: bool
    ) -> str:
        """`unseen` has the size, in characters, of each input that is data and not shown whole."""
        lines = [self._lines["heading"]]
        if self.wording.has_fixed_opening:
            lines.append(self._surroundings())
        lines += self._previews(previews)
        lines += self._advice(unseen, has_tools)
        lines += self._instructions(instructions) or [self._lines["no_task"]]
        lines.append(self._shape())
        return "\n".join(filter(None, lines))

    def standing(self, instructions: dict[str, str], previews: dict[str, str]) -> str:
        """What every message of a session shares."""
        return "\n".join([*self._previews(previews), *self._instructions(instructions)])

    def ask(self, task: str) -> str:
        """The end of a message from `task`: its last instruction, and the shape to return."""
        texts = {name: value for name, value in self._call.inputs.items() if type(value) is str}
        endings = ("\n".join(filter(None, [line, self._shape()])) for line in self._instructions(texts))
        return next((ending for ending in endings if task.endswith(ending)), self._shape())

    def _surroundings(self) -> str:
        lines = surroundings.rules(self.wording, self._backend)
        if self._always_names_libraries():
            lines.append(surroundings.libraries(self.wording))
        return "\n".join(filter(None, lines))

    def _always_names_libraries(self) -> bool:
        return self._is_conversation or any(self._backend.grants or ())

    def _previews(self, previews: dict[str, str]) -> list[str]:
        line = self._lines["input"]
        return [line.format(name=name, a=_article(text), text=text) for name, text in previews.items()]

    def _instructions(self, instructions: dict[str, str]) -> list[str]:
        line = self._lines["instruction"]
        in_order = sorted(instructions.items(), key=lambda item: item[0] == "task")
        return [line.format(name="Task" if name == "task" else name, text=text) for name, text in in_order]

    def _shape(self) -> str:
        if not self._returns:
            return ""
        needs_code = self._is_conversation and self._returns != "str"
        return self._lines["returns_in_conversation" if needs_code else "returns"].format(returns=self._returns)

    def _advice(self, unseen: Mapping[str, int], has_tools: bool) -> list[str]:
        lines = self._lines
        advice = []
        if unseen:
            advice.append(lines["look"].format(names=", ".join(f"`{name}`" for name in unseen)))
        if unseen and not self._always_names_libraries():
            advice.append(surroundings.libraries(self.wording))
        if has_tools:
            advice.append(lines["tools"])
        is_large = any(size > LARGE for size in unseen.values())
        if (is_large or self._settings.children) and self._may_nest():
            advice.append(lines["sub_calls"])
            if is_large:
                advice.append(lines["split"].format(size=_piece_size(self._model_below())))
        return advice

    def _may_nest(self) -> bool:
        hooks = self._settings.below().ordered_hooks()
        return all(hook.allows_below(self._call) for hook in hooks if isinstance(hook, Limits))

    def _model_below(self) -> Model:
        model = self._settings.below().model
        return model if model and model is not self._settings.model else self._call.model


def _piece_size(model: Model) -> int:
    """Characters of text that a sub-call is shown whole."""
    return showing.room_for(model).data * 6 // 7  # the rest is for its other inputs, and letters of several bytes


def _article(text: str) -> str:
    return "an" if re.match("(?i)[aeio]", text) else "a"
