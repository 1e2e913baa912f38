import json
import threading

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode
from support.threads import in_new_thread

from invocant import invoke, invoke_many
from invocant.errors import GaveUp
from invocant.hooks.otel import Trace
from invocant.models.base import Usage
from invocant.testing import Reply, Scripted

AGENT, CELL = "invoke_agent invocant", "execute_tool python"


@pytest.fixture
def provider():
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    provider.spans = exporter.get_finished_spans
    return provider


def above(span, spans):
    by_id = {span.context.span_id: span for span in spans}
    while span.parent:
        yield (span := by_id[span.parent.span_id])


@in_new_thread
def test_spans_have_the_right_parents_across_a_parallel_fan_out(provider):
    together = threading.Barrier(6)

    def meet(n):
        together.wait(30)
        return invoke(task=f"leaf {n}")

    def policy(request):
        task = request.messages[-1]["content"]
        if "fan out" in task:
            return "return sum(invoke_many([dict(task='child', n=n, meet=meet) for n in range(6)]))"
        return f"return {task[-1]}" if "leaf" in task else f"return meet(n)  # {request.call.id}"

    with provider.get_tracer("app").start_as_current_span("request"):
        assert invoke(Scripted(policy), Trace(provider, content=True), task="fan out", meet=meet) == 15
    spans = provider.spans()
    leaves = [span for span in spans if span.name == "chat scripted" and "leaf" in span.to_json()]
    assert len(leaves) == 6
    children = set()
    for leaf in leaves:
        _, tool, cell, child, *_ = line = list(above(leaf, spans))
        assert [span.name for span in line] == [AGENT, "execute_tool meet", CELL, AGENT, CELL, AGENT, "request"]
        assert child.attributes["invocant.call.id"] in cell.attributes["gen_ai.tool.call.arguments"]
        n = json.loads(leaf.attributes["gen_ai.input.messages"])[-1]["parts"][0]["content"][-1]
        assert n in json.loads(tool.attributes["gen_ai.tool.call.arguments"])["0"]
        children.add(child.context.span_id)
    assert len(children) == 6


def test_the_hosts_own_fan_out_is_under_its_current_span(provider):
    with provider.get_tracer("app").start_as_current_span("request"):
        invoke_many([{"task": "a"}, {"task": "b"}], Scripted(lambda _: "return 1"), Trace(provider))
    spans = provider.spans()
    assert [[s.name for s in above(span, spans)] for span in spans if span.name == AGENT] == [["request"]] * 2


def test_no_content_leaves_by_default_even_in_errors(provider):
    def tool(text):
        raise ValueError(text)

    with pytest.raises(GaveUp):
        invoke(Scripted(["tool('s3cret')", "raise GiveUp('s3cret')"]), Trace(provider), task="s3cret", tool=tool)
    spans = provider.spans()
    assert "s3cret" not in "".join(span.to_json() for span in spans)
    failed = {span.name: span.attributes["error.type"] for span in spans if span.status.status_code == StatusCode.ERROR}
    assert failed == {"execute_tool tool": "ValueError", CELL: "CellFailed", AGENT: "GaveUp"}


def test_a_request_has_the_conventional_attributes(provider):
    model = Scripted([Reply("return 1", Usage(1, 10, 200, 30, 4))])
    model.name = "gemini/gemini-3-pro"
    invoke(model, Trace(provider), task="one")
    (span,) = [span for span in provider.spans() if span.kind == SpanKind.CLIENT]
    assert span.name == "chat gemini-3-pro"
    assert dict(span.attributes) == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "gcp.gemini",
        "gen_ai.request.model": "gemini-3-pro",
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": 240,
        "gen_ai.usage.cache_read.input_tokens": 200,
        "gen_ai.usage.cache_creation.input_tokens": 30,
        "gen_ai.usage.output_tokens": 4,
    }
