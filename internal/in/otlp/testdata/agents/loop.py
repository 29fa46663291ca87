"""An agent with no framework, on OpenAI's client."""

import json
from collections.abc import Callable
from typing import Any

from openai import OpenAI

history: list[Any] = [{"role": "system", "content": "Be brief."}]


def take_turn(prompt: str, call: Callable[[str, dict[str, Any]], str]) -> None:
    history.append({"role": "user", "content": prompt})
    while True:
        reply = OpenAI().chat.completions.create(model="scripted", messages=history)
        message = reply.choices[0].message.model_dump(exclude_none=True)
        history.append(message)
        if "tool_calls" not in message:
            return
        for asked in message["tool_calls"]:
            try:
                result = call(asked["function"]["name"], json.loads(asked["function"]["arguments"]))
            except ValueError as error:
                result = str(error)
            history.append({"role": "tool", "tool_call_id": asked["id"], "content": result})
