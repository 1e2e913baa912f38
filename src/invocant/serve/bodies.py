"""What clients may send. A field that is not declared here is refused by name."""
# ruff: noqa: RUF012 - pydantic copies a default for each instance

import json
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from invocant.serve.messages import Item, Message
from invocant.serve.order import Question, Said
from invocant.serve.parsing import Body, Items
from invocant.serve.refusal import Refusal
from invocant.serve.schema import return_type

Metadata = Annotated[dict[str, Annotated[str, Field(max_length=512)]], Field(max_length=16, fail_fast=True)]
Limit = Annotated[int | None, Field(ge=1)]
StopText = Annotated[str, Field(max_length=1_000)]
Hint = Any  # it says how to sample, cache or bill, and the agent's own settings hold


def _optional(choice: str | dict[str, Any]) -> str | dict[str, Any]:
    allowed = choice if isinstance(choice, str) else choice.get("allowed_tools", choice)
    if (allowed.get("mode") if isinstance(allowed, dict) else allowed) not in ("auto", "none"):
        raise ValueError(
            "the agent never calls a client's tools, so none can be required. For JSON, send a json_schema"
        )
    return choice


_OneOrMore = BeforeValidator(
    lambda given: [given] if isinstance(given, str) else given, json_schema_input_type=str | list[str]
)
ToolChoice = Annotated[str | dict[str, Any], AfterValidator(_optional)]


class Schema(Body):
    schema_: dict[str, Any] | None = Field(default=None, alias="schema")
    name: str = ""
    description: str = ""
    strict: bool = False


class Format(Schema):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: Schema | None = None  # Chat Completions nests it

    def as_text(self) -> str | None:
        if self.type != "json_schema":
            return None if self.type == "text" else '{"type": "object"}'
        given = self.json_schema or self
        if given.schema_ is None:
            raise Refusal(400, "invalid_json_schema", "A format of json_schema needs its schema.", "schema")
        text = json.dumps(({"description": given.description} if given.description else {}) | given.schema_)
        return_type(text)  # so that it is refused before any work starts
        return text


class Text(Body):
    format: Format = Field(default_factory=Format)
    verbosity: Hint = None


class StreamOptions(Body):
    include_usage: bool = False
    include_obfuscation: Hint = None
    continuous_usage_stats: Hint = None


class Asking(Body):
    stream: bool = False
    stream_options: StreamOptions = Field(default_factory=StreamOptions)
    metadata: Metadata = {}
    stop: Annotated[Items[StopText], Field(max_length=16), _OneOrMore] = []
    tools: Items[dict[str, Any]] = []  # offered, and never called
    tool_choice: ToolChoice = "auto"
    top_logprobs: Literal[0] = 0
    model: Hint = None
    temperature: Hint = None
    top_p: Hint = None
    top_k: Hint = None
    top_a: Hint = None
    min_p: Hint = None
    typical_p: Hint = None
    seed: Hint = None
    frequency_penalty: Hint = None
    presence_penalty: Hint = None
    repetition_penalty: Hint = None
    repeat_penalty: Hint = None
    verbosity: Hint = None
    reasoning: Hint = None
    reasoning_effort: Hint = None
    thinking: Hint = None
    think: Hint = None
    enable_thinking: Hint = None
    chat_template_kwargs: Hint = None
    parallel_tool_calls: Hint = None
    service_tier: Hint = None
    keep_alive: Hint = None
    cache_prompt: Hint = None
    prompt_cache_key: Hint = None
    prompt_cache_options: Hint = None
    prompt_cache_retention: Hint = None
    safety_identifier: Hint = None
    user: Hint = None

    def _question(self, said: list[Said], format: Format, limit: int | None, param: str) -> Question:
        return Question("", "", [], format.as_text(), limit, tuple(filter(None, self.stop))).about(said, param)


class ChatBody(Asking):
    messages: Items[Message]
    response_format: Format = Field(default_factory=Format)
    n: Literal[1] = 1
    logprobs: Literal[False] = False
    modalities: Items[Literal["text"]] = []
    max_tokens: Limit = None
    max_completion_tokens: Limit = None
    functions: Items[dict[str, Any]] = []
    function_call: ToolChoice = "auto"
    logit_bias: dict[str, Any] = Field({}, max_length=0)
    store: bool = False  # for a provider's dashboard
    prediction: Hint = None

    def question(self, said: list[Said]) -> Question:
        limit = min(filter(None, (self.max_tokens, self.max_completion_tokens)), default=None)
        return self._question(said, self.response_format, limit, "messages")


class Reference(Body):
    id: str


class ResponseBody(Asking):
    input: str | Items[Item] = []
    instructions: str = ""
    previous_response_id: str = ""
    conversation: str | Reference = ""
    text: Text = Field(default_factory=Text)
    background: bool = False
    store: bool = True
    max_output_tokens: Limit = None
    include: Items[str] = []  # the output has no item that these would add to
    max_tool_calls: Hint = None
    truncation: Hint = None
    context_management: Hint = None

    @property
    def items(self) -> list[Item]:
        return [Message(role="user", content=self.input)] if isinstance(self.input, str) else self.input

    def question(self, said: list[Said]) -> Question:
        for one, other, clash in (
            ("conversation", "previous_response_id", self.conversation and self.previous_response_id),
            ("conversation", "store: false", self.conversation and not self.store),
            ("background", "store: false", self.background and not self.store),
        ):
            if clash:
                raise Refusal(400, "invalid_value", f"{one} cannot be used with {other}.", one)
        if "message.output_text.logprobs" in self.include:
            raise Refusal(400, "unsupported_parameter", "This server gives no logprobs.", "include")
        if self.conversation and not said:  # the message is among the conversation's items
            said = [Said("user", "")]
        return self._question(
            [Said("system", self.instructions), *said], self.text.format, self.max_output_tokens, "input"
        )


class ItemsBody(Body):
    items: Annotated[Items[Item], Field(max_length=1_000)] = []


class ConversationBody(ItemsBody):
    metadata: Metadata = {}
    safety_identifier: Hint = None
