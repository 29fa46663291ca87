"""A callback handler for LangChain and LangGraph.

graph.invoke(state, {"callbacks": [dsm.langchain.Handler()]})
"""

from ._handler import Handler

__all__ = ["Handler"]
