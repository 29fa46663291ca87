"""What the agents here share: two prompts, two tools, and a stock OpenTelemetry set-up."""

import os

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter

PROMPTS = ("What is the weather in Oslo?", "And tomorrow?")
# The model answers this with a call that waits for a person, where a framework has those.
HELD = "Pay the bill."
CONVERSATION = "chat-1"


def weather(city: str, api_key: str) -> str:
    """Tell the weather in a city."""
    return f"4 degrees in {city}, says {api_key}"


def book(hotel: str, nights: int) -> str:
    """Book a hotel."""
    raise ValueError("no rooms left")


def exporter() -> SpanExporter:
    if os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL") == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as grpc

        return grpc.OTLPSpanExporter()
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as http

    return http.OTLPSpanExporter()


def start_tracing() -> None:
    """Export in small batches, so that children and parents come in different requests."""
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(exporter(), max_export_batch_size=2))
    trace.set_tracer_provider(provider)
