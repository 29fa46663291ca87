"""OpenTelemetry's own instrumentation of OpenAI's client, which sends content as log records.

Only the root span, which ends last, names the conversation.
"""

import json
import os
from typing import Any

import common
import loop
from opentelemetry import _logs, trace
from opentelemetry.instrumentation.openai_v2 import OpenAIInstrumentor
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import SimpleLogRecordProcessor

if os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL") == "grpc":
    from opentelemetry.exporter.otlp.proto.grpc._log_exporter import OTLPLogExporter
else:
    from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter

os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "true"
common.start_tracing()
logs = LoggerProvider()
logs.add_log_record_processor(SimpleLogRecordProcessor(OTLPLogExporter()))
_logs.set_logger_provider(logs)
OpenAIInstrumentor().instrument()
tracer = trace.get_tracer("traveller")


def call(name: str, args: dict[str, Any]) -> str:
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.arguments": json.dumps(args),
    }
    with tracer.start_as_current_span(f"execute_tool {name}", attributes=attributes) as span:
        result: str = getattr(common, name)(**args)
        span.set_attribute("gen_ai.tool.call.result", result)
        return result


for prompt in common.PROMPTS:
    with tracer.start_as_current_span("turn", attributes={"session.id": common.CONVERSATION}):
        loop.take_turn(prompt, call)
