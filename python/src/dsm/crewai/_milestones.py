"""The events of crews and flows that become entries of their own type."""

from typing import Any

from crewai.crews.crew_output import CrewOutput
from crewai.events.types import (
    agent_events,
    crew_events,
    flow_events,
    task_events,
    tool_usage_events,
)
from crewai.tasks.task_output import TaskOutput

_METHOD = ("flow_name", "method_name")

#: The fields that are kept. A flow's state and a task's context only repeat earlier results.
FIELDS: dict[Any, tuple[str, ...]] = {
    crew_events.CrewKickoffStartedEvent: ("crew_name", "inputs"),
    crew_events.CrewKickoffCompletedEvent: ("crew_name", "output"),
    crew_events.CrewKickoffFailedEvent: ("crew_name", "error"),
    task_events.TaskStartedEvent: ("task_name",),
    task_events.TaskCompletedEvent: ("task_name", "output"),
    task_events.TaskFailedEvent: ("task_name", "error"),
    agent_events.LiteAgentExecutionStartedEvent: (),
    tool_usage_events.ToolFailureDetectedEvent: ("tool_name", "tool_args", "failure"),
    flow_events.FlowStartedEvent: ("flow_name", "inputs"),
    flow_events.FlowFinishedEvent: ("flow_name", "result"),
    flow_events.FlowFailedEvent: ("flow_name", "error"),
    flow_events.FlowPausedEvent: (*_METHOD, "flow_id", "message"),
    flow_events.MethodExecutionStartedEvent: _METHOD,
    flow_events.MethodExecutionFinishedEvent: (*_METHOD, "result"),
    flow_events.MethodExecutionFailedEvent: (*_METHOD, "error"),
    flow_events.HumanFeedbackRequestedEvent: (*_METHOD, "message", "output"),
    flow_events.HumanFeedbackReceivedEvent: (*_METHOD, "outcome"),
    flow_events.FlowInputRequestedEvent: (*_METHOD, "message"),
}

#: The field that holds a person's words.
PROMPTS: dict[Any, str] = {
    flow_events.HumanFeedbackReceivedEvent: "feedback",
    flow_events.FlowInputReceivedEvent: "response",
    flow_events.ConversationMessageAddedEvent: "content",
}


def is_machinery(source: object) -> bool:
    """Reports whether an event is from one of the flows with which CrewAI runs agents."""
    return getattr(type(source), "is_crewai_internal", False) is True


def content_of(event: Any) -> dict[str, Any]:
    content = {name: _without_history(getattr(event, name)) for name in FIELDS[type(event)]}
    if isinstance(event, agent_events.LiteAgentExecutionStartedEvent):
        content["agent_role"] = event.agent_info.get("role")
    return content


def _without_history(value: Any) -> object:
    """The output of a crew, a task or an agent holds all the messages that led to it."""
    if isinstance(value, CrewOutput | TaskOutput) or type(value).__name__ == "LiteAgentOutput":
        fields = dict(iter(value))
        return {n: v for n, v in fields.items() if n not in ("messages", "tasks_output")}
    return value
