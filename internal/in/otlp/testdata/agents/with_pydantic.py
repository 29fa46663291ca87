"""Pydantic AI, which follows the GenAI conventions.

With the argument "twice", OpenAI's client is traced too, so each call has a span in a span.
"""

import sys

import common
from pydantic_ai import Agent, ApprovalRequired, DeferredToolRequests, ModelRetry
from pydantic_ai.messages import ModelMessage


def book(hotel: str, nights: int) -> str:
    """Book a hotel."""
    try:
        return common.book(hotel, nights)
    except ValueError as error:
        raise ModelRetry(str(error)) from error


def pay(amount: int) -> str:
    """Pay, once a person agrees."""
    raise ApprovalRequired


common.start_tracing()
Agent.instrument_all()
if "twice" in sys.argv:
    from opentelemetry.instrumentation.openai_v2 import OpenAIInstrumentor

    OpenAIInstrumentor().instrument()
agent = Agent(
    "openai-chat:scripted",
    tools=[common.weather, book, pay],
    instructions="Be brief.",
    output_type=[str, DeferredToolRequests],
)
history: list[ModelMessage] = []
for prompt in (*common.PROMPTS, common.HELD):
    run = agent.run_sync(prompt, message_history=history, conversation_id=common.CONVERSATION)
    history = run.all_messages()
