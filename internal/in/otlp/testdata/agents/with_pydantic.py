"""Pydantic AI, which follows the GenAI conventions."""

import common
from pydantic_ai import Agent, ModelRetry
from pydantic_ai.messages import ModelMessage


def book(hotel: str, nights: int) -> str:
    """Book a hotel."""
    try:
        return common.book(hotel, nights)
    except ValueError as error:
        raise ModelRetry(str(error)) from error


common.start_tracing()
Agent.instrument_all()
agent = Agent("openai-chat:scripted", tools=[common.weather, book], instructions="Be brief.")
history: list[ModelMessage] = []
for prompt in common.PROMPTS:
    run = agent.run_sync(prompt, message_history=history, conversation_id=common.CONVERSATION)
    history = run.all_messages()
