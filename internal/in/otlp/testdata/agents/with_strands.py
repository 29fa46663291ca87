"""Strands, which puts content in span events."""

import common
from strands import Agent, ToolContext, tool
from strands.models.openai import OpenAIModel


@tool(context=True)
def pay(amount: int, tool_context: ToolContext) -> str:
    """Pay, once a person agrees."""
    return str(tool_context.interrupt("approval", amount))


common.start_tracing()
agent = Agent(
    model=OpenAIModel(model_id="scripted"),
    tools=[tool(common.weather), tool(common.book), pay],
    system_prompt="Be brief.",
    trace_attributes={"session.id": common.CONVERSATION},
    callback_handler=None,
)
for prompt in (*common.PROMPTS, common.HELD):
    agent(prompt)
