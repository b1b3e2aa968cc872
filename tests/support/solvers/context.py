"""Answers the context lane's questions by reading the notes, and by knowing what each trade does."""

import re

CLUES = dict(
    pair.split(":")
    for pair in """orbit:astronaut telescope:astronomer bread:baker hair:barber honey:beekeeper
    anvil:blacksmith meat:butcher wood:carpenter
    maps:cartographer limousine:chauffeur shoes:cobbler teeth:dentist
    wiring:electrician bouquets:florist rocks:geologist panes:glazier languages:interpreter necklaces:jeweller
    horses:jockey news:journalist court:judge books:librarian swimmers:lifeguard trees:lumberjack
    rabbits:magician engines:mechanic weather:meteorologist babies:midwife coal:miner spectacles:optician
    medicines:pharmacist camera:photographer airliners:pilot pipes:plumber verse:poet letters:postman
    clay:potter sermons:priest football:referee statues:sculptor flock:shepherd suits:tailor pupils:teacher
    pets:vet wine:vintner restaurant:waiter""".split()  # noqa: SIM905
)


def only(found):
    (one,) = found
    return one


def code_for(site, notes):
    said = only(re.findall(rf"^The code for {site} is (.+)\.$", notes, re.MULTILINE))
    return said if said.isdigit() else code_for(said.removeprefix("the same as for "), notes)


def answer(question, notes):
    if asked := re.search(r"latest code for (.+)\?", question):
        return re.findall(rf"for {asked[1]} was changed to (\d+)", notes)[-1]
    if asked := re.search(r"code for (.+)\?", question):
        return code_for(asked[1], notes)
    if asked := re.search(r"bring to (.+)\?", question):
        return str(sum(map(int, re.findall(rf"(\d+) bricks to {asked[1]}\.", notes))))
    trade = only(CLUES[word] for word in re.findall(r"\w+", question) if word in CLUES)
    return only(re.findall(rf"The {trade} holds ticket (\d+)", notes))


def solve(body):
    text = "\n".join(str(message.get("content")) for message in body["messages"])
    if "Here are the notes.\n" not in text:
        return None
    return answer(only(re.findall("^Question: (.+)$", text, re.MULTILINE)), text)
