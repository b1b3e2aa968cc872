"""Parallel reads: several independent results, in one reply or many, make one answer."""

from pytest_shiftedx.lanes.agentic.builder import ScenarioBuilder
from pytest_shiftedx.lanes.agentic.environment import READ
from pytest_shiftedx.lanes.agentic.scenarios.repair import settings_file


def fullest_disk(scenario: ScenarioBuilder) -> None:
    """Every result has the shape of the answer. The host that uses most is not the one with least room."""
    hosts, free = scenario.names(4), sorted(scenario.numbers(4, 5, 95))
    scenario.ask(
        f"Which of the hosts {', '.join(sorted(hosts))} has the least free disk space, and how many GB?",
        host=hosts[0],
        free_gb=free[0],
    )
    disk = scenario.reads("get_disk", "Get a host's disk usage.", host=str)
    for host, left, size in zip(hosts, free, (200, 900, 100, 500), strict=True):
        disk(host=host).reveals(
            {"host": host, "used_gb": size - left, "free_gb": left}, f"the disk of {host}"
        )


def order_total(scenario: ScenarioBuilder) -> None:
    """One read names the others, whose results do not repeat what was asked."""
    order, skus, prices = scenario.code("ORD"), scenario.codes("SKU", 3), scenario.numbers(3, 3, 40)
    lines = list(zip(skus, scenario.numbers(3, 1, 5), prices, strict=True))
    total = sum(quantity * price for _, quantity, price in lines)
    scenario.ask(f"What do the items of the order {order} cost in all, in euros?", total_eur=total)
    get = scenario.reads("get_order", "Get an order's items.", order=str)
    price_of = scenario.reads("get_unit_price", "Get the price of one unit.", sku=str)
    items = [{"sku": sku, "quantity": quantity} for sku, quantity, _ in lines]
    get(order=order).reveals({"items": items}, "the order")
    for sku, _, price in lines:
        price_of(sku=sku).reveals({"unit_price_eur": price}, f"the price of {sku}")


def odd_replica(scenario: ScenarioBuilder) -> None:
    """Three files agree but for one value."""
    keys = ("cache_mb", "keepalive_s", "max_clients", "queue_depth", "threads", "timeout_s")
    odd_value, *values = scenario.numbers(len(keys) + 1, 10, 99)
    paths, key = [f"{name}.conf" for name in scenario.names(3)], scenario.dice.pick(keys)
    scenario.ask(
        f"The files {', '.join(sorted(paths))} should hold the same settings, but one value in one file "
        "differs. Report that file, the setting's name, and the value that the other two have.",
        file=paths[0],
        setting=key,
        usual_value=values[keys.index(key)],
    )
    scenario.tools.append(READ)
    for path in paths:
        settings = dict(zip(keys, values, strict=True)) | ({key: odd_value} if path == paths[0] else {})
        scenario.script.files[path] = "".join(
            scenario.dice.shuffled(settings_file(settings).splitlines(True))
        )
        scenario.script.must_read.append(path)


def common_hour(scenario: ScenarioBuilder) -> None:
    """Any two calendars share an hour that the third rules out."""
    people, (hour, *near_misses) = scenario.people(3), scenario.numbers(4, 8, 18)
    scenario.ask(
        f"Find the one hour tomorrow at which {', '.join(people)} are all free. "
        "Report when it starts, on the 24-hour clock.",
        hour=hour,
    )
    calendar = scenario.reads(
        "get_free_hours", "List the hours at which a person is free tomorrow.", person=str
    )
    for person, busy in zip(people, near_misses, strict=True):
        free = sorted({hour, *near_misses} - {busy})
        calendar(person=person).reveals({"free_hours": free}, f"the calendar of {person}")


def incident(scenario: ScenarioBuilder) -> None:
    """Three different tools, joined on the time of day."""
    [service], deploys, (early, late) = scenario.names(1), scenario.codes("DEP", 4), scenario.people(2)
    hours = sorted(scenario.numbers(4, 6, 21))
    culprit, on_late_shift = scenario.dice.between(1, 2), scenario.dice.pick((False, True))
    handover = f"{hours[culprit]:02}:{30 if on_late_shift else 50}"
    scenario.ask(
        f"The {service} service raised an alert today. Report the id of the last deploy before the alert "
        "began, and who was on call when it began.",
        deploy=deploys[culprit],
        on_call=late if on_late_shift else early,
    )
    alert = scenario.reads("get_alert", "Get today's alert of a service.", service=str)
    history = scenario.reads("list_deploys", "List today's deploys of a service.", service=str)
    rota = scenario.reads("get_rota", "Get today's on-call shifts of a service.", service=str)
    made = [{"id": deploy, "at": f"{hour:02}:15"} for deploy, hour in zip(deploys, hours, strict=True)]
    shifts = [
        {"name": early, "from": "00:00", "to": handover},
        {"name": late, "from": handover, "to": "24:00"},
    ]
    alert(service=service).reveals({"began": f"{hours[culprit]:02}:40"}, "the alert")
    history(service=service).reveals({"deploys": scenario.dice.shuffled(made)}, "the deploys")
    rota(service=service).reveals({"shifts": shifts}, "the rota")


SCENARIOS = (fullest_disk, order_total, odd_replica, common_hour, incident)
