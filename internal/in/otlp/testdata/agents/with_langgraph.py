"""LangGraph, traced by OpenInference."""

import common
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.prebuilt import ToolNode, create_react_agent
from langgraph.types import interrupt
from openinference.instrumentation.langchain import LangChainInstrumentor


def pay(amount: int) -> str:
    """Pay, once a person agrees."""
    return str(interrupt(amount))


common.start_tracing()
LangChainInstrumentor().instrument()
tools = ToolNode([common.weather, common.book, pay], handle_tool_errors=True)
model = ChatOpenAI(model="scripted")
graph = create_react_agent(model, tools, prompt="Be brief.", checkpointer=InMemorySaver())
for prompt in (*common.PROMPTS, common.HELD):
    graph.invoke(
        {"messages": [("user", prompt)]}, {"configurable": {"thread_id": common.CONVERSATION}}
    )
