"""A stand-in for OpenAI that is having a bad day, and keeps a bill of its own."""

import json
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Literal

Behaviour = Literal["answer", "use_tool", "search", "stall", "reject", "omit_usage", "trickle", "switch_model"]

UNLISTED_MODEL = "house-model"
# Dollars for a million tokens of input, cached input and output. The crate's table has all but the last model.
PRICES = {"gpt-4o": (2.5, 1.25, 10.0), "gpt-4.1": (2.0, 0.5, 8.0), UNLISTED_MODEL: (1.0, 1.0, 1.0)}
SEARCH_PRICE = 0.01
WORDS = ["Bergen ", "has ", "rain, ", "so ", "bring ", "one."]


@dataclass(frozen=True)
class Charge:
    """One line of the bill."""

    at: float
    tenant: str
    requested_model: str
    usd: float
    is_knowable: bool
    """Whether the client got the usage, of a model with a list price."""


def question(tenant: str, behaviour: Behaviour, words: int) -> str:
    """Give a question that tells the provider whom to bill and how to behave."""
    return f"{tenant} {behaviour} " + "Should I pack an umbrella for it? " * (words // 7)


class Provider(ThreadingHTTPServer):
    """Serves Chat Completions streams on a free port, and refuses any other request."""

    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.bill: list[Charge] = []


class _Handler(BaseHTTPRequestHandler):
    server: Provider

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.path != "/v1/chat/completions":
            self.send_response(400)
            self.end_headers()
            return
        request = json.loads(body)
        tenant, behaviour, text = request["messages"][0]["content"].split(" ", 2)
        if behaviour == "reject":
            self._start(429, "application/json")
            self.wfile.write(b'{"error": {"code": "rate_limit_exceeded", "message": "Slow down."}}')
            return

        model = UNLISTED_MODEL if behaviour == "switch_model" else request["model"]
        is_second_turn = len(request["messages"]) > 1
        tokens = len(text.split()) + text.count("?")
        cached = tokens // 2 if is_second_turn else 0
        searches = int(behaviour == "search")
        input_price, cached_price, output_price = PRICES[model]
        usd = ((tokens - cached) * input_price + cached * cached_price + len(WORDS) * output_price) / 1e6
        is_knowable = behaviour not in ("omit_usage", "trickle", "switch_model")
        charge = Charge(time.time(), tenant, request["model"], usd + searches * SEARCH_PRICE, is_knowable)
        self.server.bill.append(charge)

        time.sleep(5.5 if behaviour == "stall" else 0.1)
        self._start(200, "text/event-stream")
        if behaviour == "use_tool" and not is_second_turn:
            function = {"name": "get_weather", "arguments": '{"city": "Bergen"}'}
            self._delta(model, {"tool_calls": [{"index": 0, "id": "1", "function": function}]}, "tool_calls")
        elif behaviour == "trickle":
            self._delta(model, {"content": WORDS[0]})
            self.rfile.read()  # Until the client hangs up.
            return
        else:
            for word in WORDS:
                self._delta(model, {"content": word})
            self._delta(model, {}, "stop")
        if behaviour != "omit_usage":
            usage = {
                "prompt_tokens": tokens,
                "completion_tokens": len(WORDS),
                "prompt_tokens_details": {"cached_tokens": cached},
                "server_tool_use": {"web_search_requests": searches},
            }
            self._chunk(model, choices=[], usage=usage)
        self.wfile.write(b"data: [DONE]\n\n")

    def _start(self, status: int, content_type: str) -> None:
        self.send_response(status)
        self.send_header("content-type", content_type)
        for kind, remaining, limit in [("tokens", 100_000, 2_000_000), ("requests", 4_000, 5_000)]:
            self.send_header(f"x-ratelimit-remaining-{kind}", str(remaining))
            self.send_header(f"x-ratelimit-limit-{kind}", str(limit))
        self.end_headers()

    def _delta(self, model: str, delta: dict[str, Any], finish_reason: str | None = None) -> None:
        self._chunk(model, choices=[{"index": 0, "delta": delta, "finish_reason": finish_reason}])

    def _chunk(self, model: str, **fields: object) -> None:
        chunk = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "model": model, **fields}
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

    def log_message(self, format: str, *args: object) -> None:
        pass
