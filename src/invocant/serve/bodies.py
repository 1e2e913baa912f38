"""What clients may send. A field that is not declared here is refused by name."""

import json
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import from_json

from invocant.serve.order import Question, Said
from invocant.serve.refusal import Refusal
from invocant.serve.schema import return_type

MAX_ITEMS, MAX_FIELDS = 50_000, 100
T = TypeVar("T")
Items = Annotated[list[T], Field(fail_fast=True)]
Metadata = Annotated[dict[str, Annotated[str, Field(max_length=512)]], Field(max_length=16, fail_fast=True)]
Empty = Annotated[list[Any], Field(max_length=0)]
Limit = Annotated[int | None, Field(ge=1)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        if len(data) > MAX_FIELDS or any(type(value) is list and len(value) > MAX_ITEMS for value in data.values()):
            message = f"An object may have at most {MAX_FIELDS} fields, and a list {MAX_ITEMS:,} items."
            raise Refusal(413, "request_too_large", message)
        return {name: value for name, value in data.items() if value is not None}


class Part(BaseModel):
    type: Literal["text", "input_text", "output_text"]
    text: str


class Message(Body):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | Items[Part]
    # These come with an answer that a client sends back as history.
    type: Literal["message"] = "message"
    id: str = ""
    status: str = ""
    name: str = ""
    parsed: Any = None
    annotations: Empty | None = None
    tool_calls: Empty | None = None

    @property
    def text(self) -> str:
        text = self.content if isinstance(self.content, str) else "\n".join(part.text for part in self.content)
        return f"{self.name}: {text}" if self.name else text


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
    format: Format = Format()


class StreamOptions(Body):
    include_usage: bool = False
    include_obfuscation: bool = False


class Asking(Body):
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    metadata: Metadata = {}
    tools: Empty = []
    tool_choice: Literal["auto", "none"] = "auto"
    # Hints that the agent's own settings override.
    model: str = ""
    temperature: float = 1
    top_p: float = 1
    parallel_tool_calls: bool = True
    service_tier: str = ""
    prompt_cache_key: str = ""
    safety_identifier: str = ""
    user: str = ""


class ChatBody(Asking):
    messages: Items[Message]
    response_format: Format = Format()
    n: Literal[1] = 1
    store: Literal[False] = False
    logprobs: Literal[False] = False
    max_tokens: Limit = None
    max_completion_tokens: Limit = None
    stop: Empty = []
    functions: Empty = []
    logit_bias: dict[str, Any] = Field({}, max_length=0)
    seed: int = 0
    reasoning_effort: str = ""
    frequency_penalty: float = 0
    presence_penalty: float = 0

    def question(self) -> Question:
        limit = min(filter(None, (self.max_tokens, self.max_completion_tokens)), default=None)
        return _question(self.messages, "", self.response_format, limit, "messages")


class Reference(Body):
    id: str


class Reasoning(Body):
    effort: str = ""
    summary: str = ""


class ResponseBody(Asking):
    input: str | Items[Message]
    instructions: str = ""
    previous_response_id: str = ""
    conversation: str | Reference = ""
    text: Text = Text()
    background: bool = False
    store: bool = True
    max_output_tokens: Limit = None
    include: Items[Literal["reasoning.encrypted_content"]] = []  # the output has no reasoning items to add it to
    reasoning: Reasoning = Reasoning()
    truncation: Literal["auto", "disabled"] = "disabled"  # nothing is ever dropped

    def question(self) -> Question:
        for one, other, clash in (
            ("conversation", "previous_response_id", self.conversation and self.previous_response_id),
            ("conversation", "store: false", self.conversation and not self.store),
            ("background", "store: false", self.background and not self.store),
        ):
            if clash:
                raise Refusal(400, "invalid_value", f"{one} cannot be used with {other}.", one)
        messages = [Message(role="user", content=self.input)] if isinstance(self.input, str) else self.input
        return _question(messages, self.instructions, self.text.format, self.max_output_tokens, "input")


class ConversationBody(Body):
    metadata: Metadata = {}
    items: Empty = []


class ApprovalBody(Body):
    approve: bool
    reason: str = Field("", max_length=2_000)


B = TypeVar("B", bound=Body)


def parse(kind: type[B], data: bytes) -> B:
    try:
        return kind.model_validate(from_json(data or b"{}", allow_inf_nan=False, cache_strings="keys"))
    except ValidationError as error:
        problem = max(
            error.errors(include_input=False), key=lambda found: (len(found["loc"]), found["type"] != "missing")
        )
        steps = [str(step) for step in problem["loc"] if step != "str" and "[" not in str(step)]  # no union labels
        param = ".".join(steps)[:200]
        if problem["type"] == "extra_forbidden" or problem.get("ctx", {}).get("max_length") == 0:
            raise Refusal(400, "unsupported_parameter", f"{param} is not supported by this server.", param) from None
        raise Refusal(400, "invalid_value", f"{param or 'The body'}: {problem['msg']}.", param or None) from None
    except ValueError as error:
        if "recursion limit" in str(error):
            raise Refusal(413, "request_too_large", "A request's body may nest at most 200 deep.") from None
        raise Refusal(400, "invalid_json", f"The body is not JSON: {error}.") from None


def _question(messages: list[Message], instructions: str, format: Format, limit: int | None, param: str) -> Question:
    rules = [instructions, *(message.text for message in messages if message.role in ("system", "developer"))]
    said = [Said(message.role, message.text) for message in messages if message.role in ("user", "assistant")]
    if not said or said[-1].role != "user":
        raise Refusal(400, "invalid_value", f"{param} must end with a message from the user.", param)
    return Question(said[-1].text, "\n\n".join(filter(None, rules)), said[:-1], format.as_text(), limit)
