"""Sends one span for each token on the command line, and prints what became of it."""

import os
import sys

import common
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider

tracer = TracerProvider().get_tracer("export")
for token in sys.argv[1:]:
    os.environ["OTEL_EXPORTER_OTLP_HEADERS"] = f"authorization=Bearer%20{token}"
    with tracer.start_as_current_span(token) as span:
        span.set_attribute("padding", "x" * (1 << 16 if token == "large" else 1))
    assert isinstance(span, ReadableSpan)
    print(token, common.exporter().export([span]).name)
