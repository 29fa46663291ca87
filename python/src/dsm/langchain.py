"""A callback handler for LangChain and LangGraph.

graph.invoke(state, {"callbacks": [dsm.langchain.Handler()]})
"""

import json
import logging
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage

from ._errors import Error
from ._outcome import of_exception
from ._recorder import Call, Recorder
from ._values import encode

__all__ = ["Handler"]

log = logging.getLogger("dsm")


@dataclass
class _Tree:
    """What a top-level run shares with the runs inside it."""

    root: UUID
    session: str
    #: The intents of the tool calls that an earlier run of this thread left paused.
    paused: list[dict[str, Any]] = field(default_factory=list)


class Handler(BaseCallbackHandler):
    """Records each call of a tool, a retriever and, unless `models` is false, a model.

    One handler serves sync and async runs on any number of threads. A LangGraph
    `thread_id` is the session, unless the recorder was given one.
    """

    def __init__(self, recorder: Recorder | None = None, *, models: bool = True) -> None:
        self.recorder = recorder or Recorder(source="langchain")
        # An async handler could not do this: in a sync run its exception is only logged.
        self.raise_error = self.recorder.strict
        self._models = models
        self._trees: dict[UUID, _Tree] = {}
        self._calls: dict[UUID, Call] = {}

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, **run: Any) -> None:
        args = input_str if run.get("inputs") is None else run["inputs"]
        self._begin(_name(serialized, run), args, run)

    def on_tool_end(self, output: Any, **run: Any) -> None:
        failed = isinstance(output, ToolMessage) and output.status == "error"
        if call := self._take(run):
            call.end(output, "tool_error" if failed else "ok")

    def on_chat_model_start(self, serialized: dict[str, Any], messages: Any, **run: Any) -> None:
        self._begin_model(serialized, {"messages": messages}, run)

    def on_llm_start(self, serialized: dict[str, Any], prompts: list[str], **run: Any) -> None:
        self._begin_model(serialized, {"prompts": prompts}, run)

    def on_llm_end(self, response: Any, **run: Any) -> None:
        if call := self._take(run):
            call.end(response)

    def on_retriever_start(self, serialized: dict[str, Any], query: str, **run: Any) -> None:
        self._begin("retriever:" + _name(serialized, run), {"query": query}, run)

    def on_retriever_end(self, documents: Any, **run: Any) -> None:
        if call := self._take(run):
            call.end(documents)

    def on_tool_error(self, error: BaseException, **run: Any) -> None:
        if call := self._take(run):
            call.fail(error)

    on_llm_error = on_retriever_error = on_tool_error

    def on_chain_start(self, serialized: dict[str, Any], inputs: Any, **run: Any) -> None:
        tree = self._enter(run)
        if tree.root != run["run_id"]:
            return
        content = {"name": _name(serialized, run), "input": inputs}
        self.recorder._event(tree.session, "run_start", content, _metadata(run))
        # These are the two inputs with which LangGraph goes on from a checkpoint.
        resumes = inputs is None or getattr(inputs, "resume", None) is not None
        if resumes and "thread_id" in _metadata(run):
            tree.paused = self._read_paused(tree.session)

    def on_chain_end(self, outputs: Any, **run: Any) -> None:
        self._end_chain({"output": outputs}, run)

    def on_chain_error(self, error: BaseException, **run: Any) -> None:
        outcome, value = of_exception(error)
        self._end_chain({"error" if outcome == "tool_error" else outcome: value}, run)

    def on_custom_event(self, name: str, data: Any, **run: Any) -> None:
        tree = self._trees.get(run["run_id"])
        session = tree.session if tree else self._session(run)
        self.recorder._event(session, "custom", {"name": name, "data": data}, _metadata(run))

    def _session(self, run: dict[str, Any]) -> str:
        thread = (run.get("metadata") or {}).get("thread_id")
        if thread in (None, "") or self.recorder._session_given:
            return self.recorder.session_id
        return str(thread)

    def _enter(self, run: dict[str, Any]) -> _Tree:
        tree = self._trees.get(run.get("parent_run_id"))  # type: ignore[arg-type]
        tree = self._trees[run["run_id"]] = tree or _Tree(run["run_id"], self._session(run))
        return tree

    def _take(self, run: dict[str, Any]) -> Call | None:
        self._trees.pop(run["run_id"], None)
        return self._calls.pop(run["run_id"], None)

    def _end_chain(self, content: dict[str, object], run: dict[str, Any]) -> None:
        tree = self._trees.pop(run["run_id"], None)
        if tree and tree.root == run["run_id"]:
            if run.get("inputs") is not None:  # a streamed chain knows them only now
                content["input"] = run["inputs"]
            self.recorder._event(tree.session, "run_end", content, _metadata(run))

    def _begin_model(self, serialized: dict[str, Any], args: object, run: dict[str, Any]) -> None:
        if self._models:
            model = (run.get("metadata") or {}).get("ls_model_name") or _name(serialized, run)
            self._begin(f"model:{model}", args, run)

    def _begin(self, action: str, args: object, run: dict[str, Any]) -> None:
        tree, metadata = self._enter(run), _metadata(run)
        call = Call(self.recorder, tree.session, action, args, metadata)
        try:
            if intent := _take_paused(tree, action, args, metadata):
                call._resume(intent)
            else:
                call._begin()
        except Error:
            self._take(run)  # no end follows
            raise
        self._calls[run["run_id"]] = call

    def _read_paused(self, session: str) -> list[dict[str, Any]]:
        """Asks the repository, since the pause may have been in another process."""
        client, shard = self.recorder.client, self.recorder.shard
        try:
            last: dict[str, str] = {}
            for result in client.log(shard, session_id=session, type="result"):
                if result.get("links") and isinstance(result.get("content"), dict):
                    last.setdefault(result["links"][0], result["content"].get("outcome"))
            intents = [client.show(intent) for intent in last if last[intent] == "paused"]
        except Error as error:
            log.warning("dsm: resumed calls are recorded as new ones: %s", error)
            return []
        return [intent for intent in intents if not intent.get("erased")]


def _take_paused(tree: _Tree, action: str, args: object, metadata: dict[str, Any]) -> str | None:
    """Returns the ID of the paused intent that a call takes up again, if there is one."""
    for intent in list(tree.paused):
        same_place = all(intent["metadata"].get(k) == metadata.get(k) for k in _PLACE)
        if not same_place or intent["content"].get("action") != action:
            continue
        # A node runs again from its start, so without a call ID only the arguments tell.
        if "tool_call_id" in metadata or intent["content"].get("args") == json.loads(encode(args)):
            tree.paused.remove(intent)
            return str(intent["id"])
    return None


_PLACE = ("langgraph_checkpoint_ns", "tool_call_id")


def _name(serialized: dict[str, Any] | None, run: dict[str, Any]) -> str:
    return str((serialized or {}).get("name") or run.get("name") or "unnamed")


def _metadata(run: dict[str, Any]) -> dict[str, Any]:
    given = run.get("metadata") or {}
    found = {name: run.get(name) for name in ("run_id", "parent_run_id", "tool_call_id")}
    found |= {k: given.get(k) for k in ("thread_id", "langgraph_node", "langgraph_checkpoint_ns")}
    return {name: str(value) for name, value in found.items() if value is not None}
