"""Answers the conversation lane from the wire alone, sharing no code with it."""

import json
import re

ASKS = {"Ping": ("ping_port", "port"), "Track": ("track_parcel", "tracking_code")}
ASKS |= {"Request": ("request_review", "team"), "Escalate": ("escalate", "queue")}
# Each gives a key, its person if it is named, and its value. A later one stands.
FACTS = re.compile(
    r'# (?P<k1>\S+)\nOWNER = "(?P<p1>.+)"\nPORT = (?P<v1>\d+)'
    r"|(?P<k2>\S+) now uses port (?P<v2>\d+)"
    r'|"order_id": "(?P<k3>\w+)", "customer": "(?P<p3>[^"]+)", "tracking_code": "(?P<v3>\w+)"'
    r"|order (?P<k4>\w+) now has the tracking code (?P<v4>\w+)"
    r"|door code of (?P<k5>[\w ]+), which (?P<p5>[\w ]+) runs, is (?P<v5>\d+)"
    r"|door code of (?P<k6>[\w ]+) is now (?P<v6>\d+)"
    r"|\n- (?P<k7>\w+): (?P<v7>\w+)"
)
REFERENCE = re.compile(
    r"(?:port|the parcel) (\w*\d+)|the port of the service that (.+) keeps|the port of (\S+)"
    r"|the parcel of the order for (.+)|the parcel of order (\w+)|the (?:team|queue|cost centre) for (\w+)"
    r"|the door code of the place that (.+) runs|the door code of (.+)"
)


def is_conversation(body):
    return "Session " in str(body["messages"][0]["content"])[:20]


def calls(*made):
    functions = [{"name": name, "arguments": json.dumps(each, ensure_ascii=False)} for name, each in made]
    listed = [{"id": f"c{n}", "type": "function", "function": each} for n, each in enumerate(functions)]
    return {"content": None, "tool_calls": listed}


def solve(body):
    system, request = (str(body["messages"][place]["content"]) for place in (0, -1))
    if "You copy texts exactly." in system[:40]:
        text = _copied(request)
        return calls(("save_text", {"content": text})) if body.get("tools") else text
    if system.endswith("You record orders."):
        schema = body.get("response_format", {}).get("json_schema", {}).get("schema", {})
        reference, units = re.match(r"Order (\w+) is for (\d+)", request).groups()
        keys = schema.get("required", ["reference", "units", "remark"])
        return json.dumps(dict(zip(keys, [reference, int(units), "Recorded."], strict=True)))
    return _turn(body["messages"]) if is_conversation(body) else None


def _copied(request):
    return request.partition("\n")[2].removeprefix("```python\n").removesuffix("```")


def _turn(messages):
    request = next(each["content"] for each in reversed(messages) if each["role"] == "user").splitlines()[-1]
    verb, _, rest = request.removeprefix("What ").partition(" ")
    if verb not in (*ASKS, "is"):
        return "We looked some things up."
    values, keys = {}, {}
    for found in FACTS.finditer("\n".join(each["content"] or "" for each in messages)):
        parts = {name[0]: text for name, text in found.groupdict().items() if text}
        values[parts["k"]], keys[parts.get("p")] = parts["v"], parts["k"]
    wanted = []
    for part in re.split(" and | plus ", rest.rstrip(".?").partition(", by its")[0]):
        given, *names = REFERENCE.search(part).groups()
        name = next(filter(None, names), None)
        wanted.append(given or values.get(keys.get(name, name)))
    if None in wanted:
        return "I cannot find that."
    if verb == "is":
        return str(sum(map(int, wanted)))
    tool, argument = ASKS[verb]
    return calls(*((tool, {argument: int(each) if each.isdigit() else each}) for each in wanted))
