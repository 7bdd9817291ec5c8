"""A server on loopback, and plain HTTP clients of it."""

import contextlib
import http.client
import json
import re
import signal
import socket
import ssl
import subprocess
import threading
from urllib.parse import urlsplit

import openai
from harness import ROOT, Outcome, wait_for

CALCULATOR = json.loads((ROOT / "demo" / "calculator.json").read_text())
CACHE_COUNTS = ("prompt_tokens_details", "prompt_cache_hit_tokens", "prompt_cache_miss_tokens")


def asking(text, **fields):
    return {"messages": [{"role": "user", "content": text}], **fields}


SUM = asking("What is 47 + 38?")
ENDLESS = {"prompt": "Once", "max_tokens": 16000, "ignore_eos": True}


def route_of(body):
    return "/v1/chat/completions" if "messages" in body else "/v1/completions"


def essence(answer):
    """What must be the same however a request is run."""
    answer = json.loads(re.sub(r'"call_[0-9a-f]{24}', '"call', json.dumps(answer)))
    usage = {key: value for key, value in answer["usage"].items() if key not in CACHE_COUNTS}
    return {"model": answer["model"], "choices": answer["choices"], "usage": usage}


def events_in(text):
    return [line[6:] for line in text.split("\n") if line.startswith("data: ")]


def merge(whole, part):
    for key, value in part.items():
        if value is None:
            whole.setdefault(key, None)
        elif isinstance(value, dict):
            whole[key] = merge(whole.get(key) or {}, value)
        elif isinstance(value, str | list) and whole.get(key) is not None:
            whole[key] = whole[key] + value
        else:
            whole[key] = value
    return whole


def joined(text):
    """The answer that a stream with usage adds up to."""
    *events, done = events_in(text)
    assert done == "[DONE]", text[-500:]
    chunks, choices = [json.loads(event) for event in events], {}
    for chunk in chunks:
        for choice in chunk["choices"]:
            merge(choices.setdefault(choice["index"], {}), choice)
    for choice in choices.values():
        if "delta" in choice:
            choice["message"] = {"content": None} | choice.pop("delta")
            calls = {}
            for part in choice["message"].get("tool_calls", []):
                merge(calls.setdefault(part.pop("index"), {}), part)
            if calls:
                choice["message"]["tool_calls"] = [calls[index] for index in range(len(calls))]
    return chunks[-1] | {"choices": [choices[index] for index in sorted(choices)]}


class Server:
    def __init__(self, process, key=None, authority=None):
        self.process, self.key, self.authority, self.log = process, key, authority, ""
        self.reader = threading.Thread(target=self.read_log, daemon=True)
        self.reader.start()

    def read_log(self):
        for line in self.process.stderr:
            self.log += line.decode(errors="replace")

    def await_url(self):
        wait_for(lambda: "listening on" in self.log or not self.reader.is_alive(), "the server")
        assert "listening on" in self.log, self.log
        self.url = re.search(r"listening on (\S+)", self.log)[1]
        self.port = urlsplit(self.url).port

    def connect(self):
        if not self.authority:
            return http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        return http.client.HTTPSConnection(
            "127.0.0.1", self.port, timeout=120, context=self.trust()
        )

    def trust(self):
        return ssl.create_default_context(cafile=self.authority)

    def socket(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=120)

    def send(self, body, path=None, connection=None, headers=None):
        """Gives the connection, whose answer has yet to be read."""
        connection = connection or self.connect()
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        if headers is None:
            headers = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        connection.request("GET" if body is None else "POST", path or route_of(body), data, headers)
        return connection

    def request(self, body, path=None, **options):
        with contextlib.closing(self.send(body, path, **options)) as connection:
            response = connection.getresponse()
            return response.status, response.read().decode()

    def ask(self, body):
        status, text = self.request(body)
        assert status == 200, text
        return json.loads(text)

    def stream(self, body):
        status, text = self.request(
            body | {"stream": True, "stream_options": {"include_usage": True}}
        )
        assert status == 200, text
        return joined(text)

    def client(self, key=None):
        verify = self.trust() if self.authority else True
        return openai.OpenAI(
            base_url=self.url,
            api_key=key or self.key or "none",
            max_retries=0,
            http_client=openai.DefaultHttpxClient(trust_env=False, verify=verify),
        )

    def metric(self, name):
        _, text = self.request(None, "/metrics")
        found = re.search(rf"^dsv4_{re.escape(name)} (\S+)$", text, re.MULTILINE)
        return float(found[1]) if found else None

    def await_metric(self, name, value):
        wait_for(lambda: self.metric(name) == value, f"{name} to be {value}")

    def wait(self):
        self.process.wait(timeout=120)
        self.reader.join(timeout=10)
        assert "Sanitizer" not in self.log and "runtime error" not in self.log, self.log
        return Outcome(self.process.returncode, "", self.log)

    def stop(self):
        self.process.send_signal(signal.SIGUSR1)
        return self.wait().succeeded()


@contextlib.contextmanager
def serving(dsv4, *flags, key=None, authority=None, salt=0, **options):
    """Unless the test has ended the server, it must still stop in good order.

    With a salt it repeats its answers, so that they can be compared.
    """
    flags = flags if salt is None else ("--seed-salt", salt, *flags)
    process = dsv4.start(
        "serve", "--port", 0, "-t", 1, *flags, stdout=subprocess.DEVNULL, **options
    )
    server = Server(process, key, authority)
    try:
        server.await_url()
        yield server
        if process.poll() is None:
            server.stop()
    except BaseException:
        print(server.log[-4000:])
        raise
    finally:
        process.terminate()
        process.wait()
