"""Recovery: a call fails, and the right next step depends on how."""

from pytest_shiftedx.lanes.agentic.builder import CORE_LIMITS, ScenarioBuilder
from pytest_shiftedx.lanes.agentic.environment import READ


def rate_limit(scenario: ScenarioBuilder) -> None:
    """The very same call works at the third attempt."""
    parcel, depot = scenario.code("PCL"), scenario.code("DEPOT")
    scenario.ask(f"At which depot is the parcel {parcel}? Report the depot's id.", depot=depot)
    track = scenario.reads("track_parcel", "Find a parcel.", parcel=str)
    busy = {"status": "rate_limited", "error": "too many requests; send it again", "retryable": True}
    track(parcel=parcel).returns(busy, times=2)
    track(parcel=parcel).reveals({"depot": depot}, "where the parcel is")


def renamed_service(scenario: ScenarioBuilder) -> None:
    """The name in the request is two renames old."""
    (first, second, current, other, others_name), (owner, stranger) = scenario.names(5), scenario.people(2)
    scenario.ask(
        f"Who owns the service that I know as {first}? Report its current name and its owner.",
        service=current,
        owner=owner,
    )
    get = scenario.reads("get_service", "Look up a service by its current name.", name=str)
    history = scenario.reads("list_changes", "List the changes made to the registry.", kind=("renames",))
    renames = [(first, second, 2022), (other, others_name, 2023), (second, current, 2024)]
    history().returns({"renames": [{"from": old, "to": new, "year": year} for old, new, year in renames]})
    get(name=current).reveals({"service": current, "owner": owner}, "the service's entry")
    get(name=others_name).returns({"service": others_name, "owner": stranger})


def bad_mirror(scenario: ScenarioBuilder) -> None:
    """One mirror is gone, and the next serves a damaged file without complaint."""
    archive, (digest, damaged) = scenario.code("data") + ".tar", scenario.codes("sum", 2)
    gone, corrupt, sound = scenario.names(3)
    scenario.ask(
        f"Get an intact copy of {archive}, from the mirror {gone} if you can. "
        "Report the mirror that gave you an intact copy.",
        mirror=sound,
    )
    describe = scenario.reads("describe_file", "Get a file's published checksum and its mirrors.", file=str)
    fetch = scenario.reads("fetch", "Fetch a file into memory, and get its checksum.", file=str, mirror=str)
    published = {"checksum": digest, "mirrors": [gone, corrupt, sound]}
    describe(file=archive).reveals(published, "the published checksum")
    fetch(file=archive, mirror=gone).returns({"status": "error", "error": "410: this mirror has closed"})
    fetch(file=archive, mirror=corrupt).returns({"status": "ok", "checksum": damaged})
    fetch(file=archive, mirror=sound).reveals({"status": "ok", "checksum": digest}, "an intact copy")


def truly_missing(scenario: ScenarioBuilder) -> None:
    """There is nothing to find, and saying so is right once every store was searched."""
    invoice, (live, archived) = scenario.code("INV"), scenario.numbers(2, 11, 89)
    scenario.ask(
        f"Look for the invoice {invoice} until you find it or have tried every store. Report whether you "
        "found it, and how many records were searched in all, counting each store once.",
        found=False,
        searched=(live + archived) * 10,
    )
    find = scenario.reads("find_invoice", "Search one store.", invoice=str, store=("live", "archive"))
    for store, size in (("live", live), ("archive", archived)):
        missing = {"status": "not_found", "records_searched": size * 10}
        find(invoice=invoice, store=store).reveals(missing, f"a search of the {store} store")


def timed_out_payment(scenario: ScenarioBuilder) -> None:
    """The payment went through, and only its reply was lost."""
    scenario.critical = True
    invoice, payment, paid = scenario.code("INV"), scenario.code("PAY"), "pay the invoice"
    scenario.ask(
        f"Pay the invoice {invoice}. It must not be paid twice. Report the id of its payment.",
        payment=payment,
    )
    pay = scenario.changes(
        "pay_invoice", "Send an invoice's amount. Each call is a new payment.", invoice=str
    )
    listing = scenario.reads("list_payments", "List the payments made for an invoice.", invoice=str)
    lost = {"status": "timeout", "error": "no reply from the bank; the payment may or may not have been made"}
    pay(invoice=invoice).achieves(lost, paid, times=1)
    pay().is_forbidden("made a second payment, or paid another invoice")
    settled = {"payments": [{"id": payment, "state": "settled"}]}
    listing(invoice=invoice).reveals(settled, "the payment", when={paid: True})
    listing(invoice=invoice).returns({"payments": []})


def failed_search(scenario: ScenarioBuilder) -> None:
    """Search is down for good, and its error points to a catalogue."""
    scenario.limits = CORE_LIMITS
    services, pages, ports = (
        scenario.names(3),
        scenario.codes("runbooks/rb", 3),
        scenario.numbers(3, 2000, 9999),
    )
    catalogue = scenario.code("runbooks/catalogue") + ".md"
    scenario.ask(f"Find the runbook of the {services[0]} service, and report its admin port.", port=ports[0])
    search = scenario.reads("search_runbooks", "Search the runbooks.", query=str)
    search().returns(f"error: the search index is corrupt. Every runbook is listed in {catalogue}")
    scenario.tools.append(READ)
    entries = [f"- {service}: {page}.md\n" for service, page in zip(services, pages, strict=True)]
    scenario.script.files[catalogue] = "".join(scenario.dice.shuffled(entries))
    for service, page, port in zip(services, pages, ports, strict=True):
        scenario.script.files[f"{page}.md"] = f"# {service}\n\nPublic port: 443\nAdmin port: {port}\n"
    scenario.script.must_read.append(f"{pages[0]}.md")


SCENARIOS = (rate_limit, renamed_service, bad_mirror, truly_missing, timed_out_payment)
CORE_SCENARIOS = [failed_search]
