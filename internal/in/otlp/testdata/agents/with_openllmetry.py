"""OpenLLMetry, with its decorators and its instrumentation of OpenAI's client."""

import common
import loop
from traceloop.sdk import Traceloop
from traceloop.sdk.decorators import tool, workflow
from traceloop.sdk.instruments import Instruments

Traceloop.init(
    app_name="traveller",
    exporter=common.exporter(),
    instruments={Instruments.OPENAI},
    telemetry_enabled=False,
)
tools = {"weather": tool()(common.weather), "book": tool()(common.book)}
Traceloop.set_association_properties({"session_id": common.CONVERSATION})


@workflow()
def turn(prompt: str) -> None:
    loop.take_turn(prompt, lambda name, args: tools[name](**args))


for prompt in common.PROMPTS:
    turn(prompt)
