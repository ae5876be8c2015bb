"""A loopback chat server whose every answer can be checked, and into which faults can be put."""

import asyncio
import json
import math
import re
import threading
import time
import zlib
from dataclasses import dataclass

from aiohttp import web

ASPECTS = ("helpfulness", "honesty", "instruction_following", "truthfulness")


def rating_of(response, aspect):
    return 1 + zlib.crc32(f"{aspect} {response}".encode()) % (10 if aspect == "overall" else 5)


def verdict(response):
    found = {a: {"rationale": f"On {a}.", "types": ["1"], "rating": str(rating_of(response, a))} for a in ASPECTS}
    return {**found, "critique": f"Critique of {response[:80]}", "overall_score": rating_of(response, "overall")}


def completion(content, finish_reason="stop", **extra):
    message = {"role": "assistant", "content": content}
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
    return web.json_response(
        {"choices": [{"message": message, "finish_reason": finish_reason, **extra}], "usage": usage}
    )


def error(status, message="injected fault", **headers):
    return web.json_response({"error": {"message": message}}, status=status, headers=headers)


@dataclass
class Call:
    body: dict
    headers: dict
    at: float
    in_flight: int

    @property
    def response(self):
        """The response that is being judged, if one is."""
        found = re.search(r"<response>\n(.*)\n</response>", self.body["messages"][-1]["content"], re.DOTALL)
        return found and found[1]


def right_answer(call):
    if call.response is None:
        return completion(f"{call.body['model']} ({call.body.get('seed')}) on: {call.body['messages'][-1]['content']}")
    if not call.body.get("logprobs"):
        return completion(json.dumps(verdict(call.response)))
    # The digit has a probability of 0.6 and "1" one of 0.2; the quote is part of the token, as for many models.
    tokens = []
    for name in (*ASPECTS, "overall"):
        digit = rating_of(call.response, name) - (name == "overall")
        rivals = [{"token": t, "logprob": math.log(p)} for t, p in ((f'"{digit}', 0.6), (' "1', 0.2), ("The", 0.1))]
        key = f'{"{" if not tokens else ", "}"{name}": '
        tokens += [{"token": key, "logprob": 0}, {**rivals[0], "top_logprobs": rivals}, {"token": '"', "logprob": 0}]
    return completion("".join(token["token"] for token in tokens) + "}", logprobs={"content": tokens})


class Server:
    """`fault(call)` may return a reply to send in place of the right one. `delay(call)` gives seconds."""

    def __init__(self, keep=True):
        self.calls, self.count, self.in_flight = [], 0, 0
        self.fault = self.delay = lambda call: None
        self._keep, self._loop = keep, asyncio.new_event_loop()

    def __enter__(self):
        app = web.Application(client_max_size=1 << 26)
        app.router.add_post("/v1/chat/completions", self._serve)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        self._loop.run_until_complete(self._runner.setup())
        self._loop.run_until_complete(web.TCPSite(self._runner, "127.0.0.1", 0, backlog=4096).start())
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def about(self, response):
        return [call for call in self.calls if call.response == response]

    async def _serve(self, request):
        call = Call(await request.json(), dict(request.headers), time.monotonic(), self.in_flight + 1)
        self.count += 1
        self.in_flight += 1
        if self._keep:
            self.calls.append(call)
        try:
            await asyncio.sleep(self.delay(call) or 0)
            reply = self.fault(call)
            return right_answer(call) if reply is None else reply
        finally:
            self.in_flight -= 1
