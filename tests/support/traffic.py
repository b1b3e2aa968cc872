"""A small application's traffic, a model that serves it, and a running `shiftedx-bench capture`."""

import json
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support.expert import expert

SYSTEM = {"role": "system", "content": "You work at the desk of the Larkspur shop."}
PROSE = "Our shop opens at nine on weekdays, and we are glad to help with any order."


def tool(name, **types):
    parameters = {"type": "object", "properties": {key: {"type": kind} for key, kind in types.items()}}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


TOOLS = [tool("track_parcel", order="integer", note="string"), tool("refund_parcel", order="integer")]


def call(name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"content": "", "tool_calls": [{"id": "call00001", "type": "function", "function": function}]}


def track(order, note="the customer would like to know"):
    return call("track_parcel", order=order, note=note)


def exchange(said, reply, before=()):
    message = {"role": "assistant"} | ({"content": reply} if isinstance(reply, str) else reply)
    messages = [SYSTEM, *before, {"role": "user", "content": said}]
    return {
        "request": {"messages": messages, "tools": TOOLS},
        "response": {"choices": [{"message": message}]},
    }


def write_log(path, tracks=0, refunds=0, chats=0):
    """Each logged reply is of the right kind, and wrong."""
    records = [exchange(f"Track order {n}.", track(999_999)) for n in range(tracks)]
    records += [exchange(f"Refund order {n}.", call("refund_parcel", order=999_999)) for n in range(refunds)]
    records += [exchange(f"Chat about order {n}.", PROSE.replace("nine", "999999")) for n in range(chats)]
    path.write_text("".join(json.dumps(each) + "\n" for each in records))


def clerk(change=lambda verb, order, is_sampled: None):
    """Return a model that answers the log's requests rightly, unless `change` gives another reply."""

    def model(body):
        if not (found := re.match(r"(\w+) (?:about )?order (\d+)\.", str(body["messages"][-1]["content"]))):
            return expert(body)
        verb, order = found[1], int(found[2])
        usual = {"Track": track(order), "Refund": call("refund_parcel", order=order)}.get(verb, PROSE)
        changed = change(verb, order, body.get("temperature", 0) > 0)
        return usual if changed is None else changed

    return model


@contextmanager
def capturing(url, output, **popen):
    program = Path(sys.executable).with_name("shiftedx-bench")
    arguments = [program, "capture", url, "--port=0", f"--output={output}"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, **popen) as process:
        try:
            process.url = re.search(r"http://[\d.:]+", process.stderr.readline())[0]
            yield process
        finally:
            process.send_signal(signal.SIGINT)
            process.said = process.stderr.read()
