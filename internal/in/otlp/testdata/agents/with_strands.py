"""Strands, which puts content in span events."""

import common
from strands import Agent, tool
from strands.models.openai import OpenAIModel

common.start_tracing()
agent = Agent(
    model=OpenAIModel(model_id="scripted"),
    tools=[tool(common.weather), tool(common.book)],
    system_prompt="Be brief.",
    trace_attributes={"session.id": common.CONVERSATION},
    callback_handler=None,
)
for prompt in common.PROMPTS:
    agent(prompt)
