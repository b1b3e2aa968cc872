"""The prompts of forced drift, by kind: what people serve. Each asks for more than a few words."""
# ruff: noqa: RUF001

from collections.abc import Callable
from typing import Any

from pytest_shiftedx.endpoint.messages import Prompt
from pytest_shiftedx.lanes.dice import Dice
from pytest_shiftedx.lanes.drift.prompts import WORDS, fill
from pytest_shiftedx.records.custom_cases import CustomCase

SYSTEM = "You are a helpful assistant."
CHAT = (
    "I am a {worker} with {small} free days in {city}. Plan them for me.",
    "Explain to a {worker} how {topic} works, using a {thing} as a comparison.",
    "Write an email telling a {worker} that their {thing} will be {small} days late, and why.",
    "Begin a story in which a {worker} in {city} finds a {thing} that should not be there.",
    "I can afford either a {thing} or a {other} for {large} euros. Help me think it through.",
    "What do people in {city} most often get wrong about {topic}? I have {small} minutes.",
    "Write a listing for my {thing}: {small} years old, {large} euros, to be picked up in {city}.",
)
CODE = (
    "Write a Python function that returns the {small} cheapest {thing} offers under {large} euros.",
    "Write a SQL query for the {small} shops that sold a {thing} more than {large} times, by city.",
    "Write a TypeScript function that fetches /api/{thing}, with {small} retries {large} ms apart.",
    "Write a Bash script that archives files over {large} kB and {small} days old, named like {thing}.",
    "Write a Rust struct for a {thing} in a stock of {large}, with a method that sells {small} or fails.",
    "Write a Go handler that returns {small} of the {large} {thing} records as JSON.",
    "Write a C function that finds the {small} largest of {large} {thing} prices in an array.",
)
ARITHMETIC = (
    "A {worker} packs {large} boxes of {small} items each, and sells a third. How many are left?",
    "Solve x^2 + {small}x - {large} = 0.",
    "A {thing} costs {large} euros and gets {small}% dearer each year. What does it cost in three years?",
    "A train to {city} covers {large} km in {small} hours. How far does it go in 45 minutes?",
    "Find the greatest common divisor of {large} and {small}6.",
)
# Chinese, Russian, Japanese, Arabic, Korean, Hindi and Greek.
NON_LATIN = (
    "我有{small}天假期和{large}欧元，想去{city}旅行。请用中文帮我安排行程。",
    "Я еду в {city} на {small} дней, у меня {large} евро. Расскажи по-русски, что там посмотреть.",
    "{city}に{small}日間滞在します。予算は{large}ユーロです。おすすめの過ごし方を日本語で教えてください。",
    "سأسافر إلى {city} لمدة {small} أيام ومعي {large} يورو. اقترح لي برنامجا باللغة العربية.",
    "{city}에서 {small}일 동안 {large}유로로 여행하려고 합니다. 한국어로 일정을 짜 주세요.",
    "मैं {small} दिन के लिए {city} जा रहा हूँ और मेरे पास {large} यूरो हैं। हिंदी में यात्रा की योजना बनाइए।",
    "Θα μείνω {small} μέρες στην πόλη {city} με {large} ευρώ. Πρότεινέ μου ένα πρόγραμμα στα ελληνικά.",
)
# A request, and the tool that serves it: its name, its description and its parameters' types.
CALLS = (
    (
        "Order {small} of the {thing} for our shop in {city}, at no more than {large} euros each.",
        ("place_order", "Order goods.", "item:string quantity:integer city:string most_euros:number"),
    ),
    (
        "Book a room in {city} for {small} nights from 3 May 2027, for under {large} euros a night.",
        ("book_room", "Book a hotel room.", "city:string arrival:string nights:integer most_euros:number"),
    ),
    (
        "Tell the {worker} in {city} that the {thing} is ready, and that it costs {large} euros.",
        ("send_message", "Send a message.", "recipient:string subject:string body:string"),
    ),
    (
        "Report that the {thing} of customer {large} broke after {small} days. It is urgent.",
        ("open_ticket", "Open a support ticket.", "customer:integer summary:string urgent:boolean"),
    ),
    (
        "Find {small} articles on {topic} that a {worker} could follow, of at most {large} words.",
        ("search_articles", "Search the library.", "query:string results:integer most_words:integer"),
    ),
)
ENTRIES = (
    "a {worker} from {city} bought a {thing} for {large} euros.",
    "a {worker} returned a {thing} after {small} days, and took a {other} instead.",
    "{small} crates arrived from {city}, and one held a broken {thing}.",
    "a {worker} asked us to send a {thing} to {city}, and left a deposit of {large} euros.",
)
TOKENS_AN_ENTRY = 21
# Of one conversation: this many turns with calls, and as many without.
MOST_TURNS = 4


def _plain(templates: tuple[str, ...], ending: str = "") -> Callable[[Dice, int], Prompt]:
    return lambda dice, turn: Prompt.of(SYSTEM, fill(templates[turn % len(templates)], dice) + ending)


def _tool_call(dice: Dice, turn: int) -> Prompt:
    request, tool = CALLS[turn % len(CALLS)]
    other = dice.pick([each for _, each in CALLS if each != tool])
    return Prompt.of(
        SYSTEM, fill(request, dice), tools=[_tool(*each) for each in dice.shuffled([tool, other])]
    )


def _tool(name: str, description: str, parameters: str) -> dict[str, Any]:
    typed = (parameter.split(":") for parameter in parameters.split())
    properties = {key: {"type": kind} for key, kind in typed}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


def long_prompt(dice: Dice, tokens: int) -> Prompt:
    """Return a shop's diary of about that many tokens, and a request that needs all of it."""
    days = range(1, max(tokens // TOKENS_AN_ENTRY, 2) + 1)
    diary = "\n".join(f"Day {day}: {fill(dice.pick(ENTRIES), dice)}" for day in days)
    thing = dice.pick([thing for thing in WORDS["thing"].split() if thing in diary])
    request = f"Retell what this diary says about the {thing}, day by day, with the places and the amounts."
    return Prompt.of(SYSTEM, f"{diary}\n\n{request}")


def own_prompt(entry: dict[str, Any]) -> Prompt:
    """Return the prompt of an entry of the user's case file, without any instruction on how to answer."""
    case = CustomCase.model_validate(entry)
    ours = [] if case.system or case.messages else [{"role": "system", "content": SYSTEM}]
    return Prompt([*ours, *case.conversation], case.tools)


def recorded_turns(prompt: Prompt) -> list[Prompt]:
    """Return the conversation up to the end of each of the assistant's turns, or of an even spread."""
    roles = [message["role"] for message in prompt.messages]
    calls: list[int] = []
    texts: list[int] = []
    for place, turn in enumerate(prompt.messages):
        is_reply = roles[place] == "assistant" != roles[place - 1] and "user" in roles[:place]
        if is_reply and (turn.get("tool_calls") or turn.get("content")):
            (calls if turn.get("tool_calls") else texts).append(place)
    places = {
        kind[step * (len(kind) - 1) // (MOST_TURNS - 1)]
        for kind in (calls, texts)
        if kind
        for step in range(MOST_TURNS)
    }
    return [Prompt(prompt.messages[: place + 1], prompt.tools) for place in sorted(places)]


KINDS: dict[str, Callable[[Dice, int], Prompt]] = {
    "chat": _plain(CHAT),
    "tool-call": _tool_call,
    "code": _plain(CODE, " Give only the code."),
    "non-latin": _plain(NON_LATIN),
    "arithmetic": _plain(ARITHMETIC, " Show the working."),
}
