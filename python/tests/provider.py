"""A scripted model on loopback that speaks as OpenAI, Anthropic and Gemini do, and keeps count."""

import json
import threading
from collections import Counter
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Reply:
    text: str = ""
    #: Each is a tool's name and its arguments.
    calls: list = field(default_factory=list)
    #: An HTTP error in place of the reply.
    status: int = 200
    #: Whether the stream ends in an error after the text.
    breaks: bool = False
    counted: bool = True


class Provider(ThreadingHTTPServer):
    """Gives its replies in turn, and then says "done"."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replies, self.served, self.calls = [], Counter(), 0
        self.lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def next(self, writes_cache):
        """Returns a reply, its number, and its counts, which are unlike any other's."""
        with self.lock:
            reply = self.replies.pop(0) if self.replies else Reply("done")
            self.calls += reply.status == 200
            n = self.calls
            # The cached part is the smaller, so that no size gives away what a count includes.
            usage = {"input_tokens": 1000 + 7 * n, "output_tokens": 50 + n}
            usage |= {"cache_read_tokens": 200 + n, "cache_write_tokens": (30 + n) * writes_cache}
            if reply.status == 200 and reply.counted and not reply.breaks:
                self.served.update(usage)
        return reply, n, usage


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "count_tokens" in self.path or "countTokens" in self.path:  # asked before a call
            return self._send(200, "application/json", '{"input_tokens":1,"totalTokens":1}')
        dialects = {"/completions": _chat, "/responses": _responses, "/messages": _anthropic}
        speak = next((f for end, f in dialects.items() if end in self.path), _gemini)
        reply, n, usage = self.server.next(speak is _anthropic)
        error = {"type": "error", "error": {"type": "overloaded_error", "message": "overloaded"}}
        if reply.status != 200:
            return self._send(reply.status, "application/json", json.dumps(error))
        whole, start, end = speak(request, reply, n, usage)
        if not (request.get("stream") or "streamGenerateContent" in self.path):
            return self._send(200, "application/json", json.dumps(whole))
        events = start + ([error] if reply.breaks else end)
        names = (f"event: {e['type']}\n" if speak is _anthropic else "" for e in events)
        text = "".join(f"{n}data: {json.dumps(e)}\n\n" for n, e in zip(names, events, strict=True))
        return self._send(200, "text/event-stream", text)

    def _send(self, status, kind, text):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.encode())))
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(text.encode())


# Each returns the whole response, the events of a stream up to its text, and the rest of them.


def _halves(text):
    return [part for part in (text[: len(text) // 2], text[len(text) // 2 :]) if part]


def _chat(request, reply, n, usage):
    counts = reply.counted and {
        "prompt_tokens": usage["input_tokens"],
        "completion_tokens": usage["output_tokens"],
        "total_tokens": usage["input_tokens"] + usage["output_tokens"],
        "prompt_tokens_details": {"cached_tokens": usage["cache_read_tokens"]},
        "completion_tokens_details": {"reasoning_tokens": 9},
    }
    calls = [
        {"index": i, "id": f"call_{n}_{i}", "type": "function"}
        | {"function": {"name": name, "arguments": json.dumps(args)}}
        for i, (name, args) in enumerate(reply.calls)
    ]
    finish = "tool_calls" if calls else "stop"
    head = {"id": f"chatcmpl-{n}", "created": 1, "model": request["model"]}

    def chunk(delta, finish=None):
        choice = {"index": 0, "delta": {"role": "assistant"} | delta, "finish_reason": finish}
        return head | {"object": "chat.completion.chunk", "choices": [choice]}

    message = {"role": "assistant", "content": reply.text, "tool_calls": calls or None}
    choice = {"index": 0, "message": message, "finish_reason": finish}
    whole = head | {"object": "chat.completion", "choices": [choice], "usage": counts or None}
    end = [chunk({"tool_calls": [call]}) for call in calls] + [chunk({}, finish)]
    if counts and request.get("stream_options", {}).get("include_usage"):
        end.append(chunk({}) | {"choices": [], "usage": counts})
    return whole, [chunk({"content": part}) for part in _halves(reply.text)], end


def _responses(request, reply, n, usage):
    counts = {
        "input_tokens": usage["input_tokens"],
        "output_tokens": usage["output_tokens"],
        "total_tokens": usage["input_tokens"] + usage["output_tokens"],
        "input_tokens_details": {"cached_tokens": usage["cache_read_tokens"]},
        "output_tokens_details": {"reasoning_tokens": 9},
    }
    part = {"type": "output_text", "text": reply.text, "annotations": []}
    said = {"type": "message", "id": f"msg_{n}", "role": "assistant", "content": [part]}
    items = [said] + [
        {"type": "function_call", "id": f"fc_{n}_{i}", "call_id": f"call_{n}_{i}"}
        | {"name": name, "arguments": json.dumps(args)}
        for i, (name, args) in enumerate(reply.calls)
    ]
    whole = {"id": f"resp_{n}", "object": "response", "created_at": 1, "model": request["model"]}
    whole |= {"status": "completed", "output": items, "usage": counts if reply.counted else None}
    start = [{"type": "response.created", "response": whole | {"output": [], "usage": None}}]
    place = {"item_id": said["id"], "output_index": 0, "content_index": 0}
    start += [
        place | {"type": "response.output_text.delta", "delta": p} for p in _halves(reply.text)
    ]
    end = [
        {"type": f"response.output_item.{stage}", "output_index": i, "item": item}
        for i, item in list(enumerate(items))[1:]
        for stage in ("added", "done")
    ]
    return whole, start, [*end, {"type": "response.completed", "response": whole}]


def _anthropic(request, reply, n, usage):
    read, written = usage["cache_read_tokens"], usage["cache_write_tokens"]
    counts = {"input_tokens": usage["input_tokens"] - read - written}
    counts |= {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    counts |= {"output_tokens": usage["output_tokens"]}
    calls = [
        {"type": "tool_use", "id": f"toolu_{n}_{i}", "name": name, "input": args}
        for i, (name, args) in enumerate(reply.calls)
    ]
    stop = {"stop_reason": "tool_use" if calls else "end_turn", "stop_sequence": None}
    head = {"id": f"msg_{n}", "type": "message", "role": "assistant", "model": request["model"]}
    whole = head | stop | {"content": [{"type": "text", "text": reply.text}, *calls]}

    def block(index, first, deltas):
        events = [{"type": "content_block_start", "content_block": first}]
        events += [{"type": "content_block_delta", "delta": delta} for delta in deltas]
        return [event | {"index": index} for event in [*events, {"type": "content_block_stop"}]]

    begun = head | {"content": [], "usage": counts | {"output_tokens": 1}}
    parts = [{"type": "text_delta", "text": part} for part in _halves(reply.text)]
    start = [{"type": "message_start", "message": begun}]
    start += block(0, {"type": "text", "text": ""}, parts)
    end = []
    for i, call in enumerate(calls):
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call["input"])}
        end += block(i + 1, call | {"input": {}}, [delta])
    end += [{"type": "message_delta", "delta": stop, "usage": counts}, {"type": "message_stop"}]
    return whole | {"usage": counts}, start, end


def _gemini(_, reply, n, usage):
    counts = {
        "promptTokenCount": usage["input_tokens"],
        "cachedContentTokenCount": usage["cache_read_tokens"],
        "candidatesTokenCount": usage["output_tokens"] - 9,
        "thoughtsTokenCount": 9,
        "totalTokenCount": usage["input_tokens"] + usage["output_tokens"],
    }
    calls = [{"functionCall": {"name": name, "args": args}} for name, args in reply.calls]

    def response(parts, **more):
        candidate = {"content": {"role": "model", "parts": parts}, **more}
        return {"responseId": f"r{n}", "candidates": [candidate]}

    texts = [{"text": part} for part in _halves(reply.text)]
    whole = response([{"text": reply.text}] * bool(texts) + calls, finishReason="STOP")
    last = response(calls or [{"text": ""}], finishReason="STOP") | {"usageMetadata": counts}
    return whole | {"usageMetadata": counts}, [response([text]) for text in texts], [last]
