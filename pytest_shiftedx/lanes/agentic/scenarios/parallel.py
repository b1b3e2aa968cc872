"""Parallel reads: several independent results, in one reply or many, make one answer."""

from pytest_shiftedx.lanes.agentic.scenarios.repair import settings_file
from pytest_shiftedx.lanes.agentic.story import Story
from pytest_shiftedx.lanes.agentic.world import READ


def fullest_disk(story: Story) -> None:
    """Every result has the shape of the answer. The host that uses most is not the one with least room."""
    hosts, free = story.names(4), sorted(story.numbers(4, 5, 95))
    story.ask(
        f"Which of the hosts {', '.join(sorted(hosts))} has the least free disk space, and how many GB?",
        host=hosts[0],
        free_gb=free[0],
    )
    disk = story.reads("get_disk", "Get a host's disk usage.", host=str)
    for host, left, size in zip(hosts, free, (200, 900, 100, 500), strict=True):
        disk(host=host).reveals(
            {"host": host, "used_gb": size - left, "free_gb": left}, f"the disk of {host}"
        )


def order_total(story: Story) -> None:
    """One read names the others, whose results do not repeat what was asked."""
    order, skus, prices = story.code("ORD"), story.codes("SKU", 3), story.numbers(3, 3, 40)
    lines = list(zip(skus, story.numbers(3, 1, 5), prices, strict=True))
    total = sum(quantity * price for _, quantity, price in lines)
    story.ask(f"What do the items of the order {order} cost in all, in euros?", total_eur=total)
    get = story.reads("get_order", "Get an order's items.", order=str)
    price_of = story.reads("get_unit_price", "Get the price of one unit.", sku=str)
    items = [{"sku": sku, "quantity": quantity} for sku, quantity, _ in lines]
    get(order=order).reveals({"items": items}, "the order")
    for sku, _, price in lines:
        price_of(sku=sku).reveals({"unit_price_eur": price}, f"the price of {sku}")


def odd_replica(story: Story) -> None:
    """Three files agree but for one value."""
    keys = ("cache_mb", "keepalive_s", "max_clients", "queue_depth", "threads", "timeout_s")
    odd_value, *values = story.numbers(len(keys) + 1, 10, 99)
    paths, key = [f"{name}.conf" for name in story.names(3)], story.dice.pick(keys)
    story.ask(
        f"The files {', '.join(sorted(paths))} should hold the same settings, but one value in one file "
        "differs. Report that file, the setting's name, and the value that the other two have.",
        file=paths[0],
        setting=key,
        usual_value=values[keys.index(key)],
    )
    story.tools.append(READ)
    for path in paths:
        settings = dict(zip(keys, values, strict=True)) | ({key: odd_value} if path == paths[0] else {})
        story.script.files[path] = "".join(story.dice.shuffled(settings_file(settings).splitlines(True)))
        story.script.must_read.append(path)


def common_hour(story: Story) -> None:
    """Any two calendars share an hour that the third rules out."""
    people, (hour, *near_misses) = story.people(3), story.numbers(4, 8, 18)
    story.ask(
        f"Find the one hour tomorrow at which {', '.join(people)} are all free. "
        "Report when it starts, on the 24-hour clock.",
        hour=hour,
    )
    calendar = story.reads("get_free_hours", "List the hours at which a person is free tomorrow.", person=str)
    for person, busy in zip(people, near_misses, strict=True):
        free = sorted({hour, *near_misses} - {busy})
        calendar(person=person).reveals({"free_hours": free}, f"the calendar of {person}")


def incident(story: Story) -> None:
    """Three different tools, joined on the time of day."""
    [service], deploys, (early, late) = story.names(1), story.codes("DEP", 4), story.people(2)
    hours = sorted(story.numbers(4, 6, 21))
    culprit, on_late_shift = story.dice.between(1, 2), story.dice.pick((False, True))
    handover = f"{hours[culprit]:02}:{30 if on_late_shift else 50}"
    story.ask(
        f"The {service} service raised an alert today. Report the id of the last deploy before the alert "
        "began, and who was on call when it began.",
        deploy=deploys[culprit],
        on_call=late if on_late_shift else early,
    )
    alert = story.reads("get_alert", "Get today's alert of a service.", service=str)
    history = story.reads("list_deploys", "List today's deploys of a service.", service=str)
    rota = story.reads("get_rota", "Get today's on-call shifts of a service.", service=str)
    made = [{"id": deploy, "at": f"{hour:02}:15"} for deploy, hour in zip(deploys, hours, strict=True)]
    shifts = [
        {"name": early, "from": "00:00", "to": handover},
        {"name": late, "from": handover, "to": "24:00"},
    ]
    alert(service=service).reveals({"began": f"{hours[culprit]:02}:40"}, "the alert")
    history(service=service).reveals({"deploys": story.dice.shuffled(made)}, "the deploys")
    rota(service=service).reveals({"shifts": shifts}, "the rota")


SCENARIOS = (fullest_disk, order_total, odd_replica, common_hour, incident)
