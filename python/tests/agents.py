"""LangChain's own agent on a scripted model, and what its trail says."""

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from dsm.langchain import Handler

QUESTION = {"messages": [("user", "go")]}


class Scripted(BaseChatModel):
    """Gives its replies in turn, and then says "done"."""

    replies: list

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, *_, **__):
        return self

    def _generate(self, *_, **__):
        reply = self.replies.pop(0) if self.replies else AIMessage("done")
        if isinstance(reply, Exception):
            raise reply
        return ChatResult(generations=[ChatGeneration(message=reply)])


@tool
def refund(order: int) -> str:
    """Refunds an order."""
    return f"refunded {order}"


def asks(*calls):
    """Returns a reply whose calls, each a name and an order, have the IDs c0, c1 and so on."""
    calls = [{"name": n, "args": {"order": o}, "id": f"c{i}"} for i, (n, o) in enumerate(calls)]
    return AIMessage("", tool_calls=calls)


def agent(*replies, tools=(refund,), **more):
    more.setdefault("checkpointer", InMemorySaver())
    return create_agent(Scripted(replies=list(replies)), list(tools), **more)


def config(thread="t1", recorder=None, models=False):
    handler = Handler(recorder, models=models)
    return {"callbacks": [handler], "configurable": {"thread_id": thread}}


def story(repo):
    """Returns each intent's action and order, and the outcomes of its results, sorted."""
    entries = repo.log("sessions")
    results = [entry for entry in entries if entry["type"] == "result"]
    told = []
    for intent in (entry for entry in entries if entry["type"] == "intent"):
        action, args = intent["content"]["action"], intent["content"]["args"]
        outcomes = [r["content"]["outcome"] for r in results if r["links"] == [intent["id"]]]
        order = args.get("order") if isinstance(args, dict) else args
        told.append((action, order, *outcomes))
    return sorted(told, key=lambda action: str(action[:2]))


def ancestry(repo, entry):
    """Returns the names of the entries around one, outermost first."""
    by_node = {e.get("metadata", {}).get("node"): e for e in reversed(repo.log("sessions"))}
    keys = ("name", "action", "task_name", "crew_name", "method_name", "flow_name", "agent_role")
    names = []
    while parent := entry["metadata"].get("parent"):
        entry = by_node[parent]
        names.insert(0, next(filter(None, map(entry["content"].get, keys))))
    return names
