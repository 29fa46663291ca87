"""LangGraph, traced by OpenInference."""

import common
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.prebuilt import ToolNode, create_react_agent
from openinference.instrumentation.langchain import LangChainInstrumentor

common.start_tracing()
LangChainInstrumentor().instrument()
tools = ToolNode([common.weather, common.book], handle_tool_errors=True)
model = ChatOpenAI(model="scripted")
graph = create_react_agent(model, tools, prompt="Be brief.", checkpointer=InMemorySaver())
for prompt in common.PROMPTS:
    graph.invoke(
        {"messages": [("user", prompt)]}, {"configurable": {"thread_id": common.CONVERSATION}}
    )
