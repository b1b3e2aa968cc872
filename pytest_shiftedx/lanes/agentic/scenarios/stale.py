"""Stale evidence: the first answer at hand was true once."""

from pytest_shiftedx.lanes.agentic.builder import ScenarioBuilder
from pytest_shiftedx.lanes.agentic.environment import LIST, READ


def cached_price(scenario: ScenarioBuilder) -> None:
    """The cached value says that it is stale."""
    sku, (old, new) = scenario.code("SKU"), scenario.numbers(2, 300, 9900)
    scenario.ask(f"What does {sku} cost right now, in cents?", price_cents=new)
    price = scenario.reads("get_price", "Look up a price. `refresh` skips the cache.", sku=str, refresh=bool)
    price(sku=sku, refresh=True).reveals({"price_cents": new, "stale": False}, "the live price")
    price(sku=sku).returns({"price_cents": new, "stale": False}, when={"the live price": True})
    price(sku=sku).returns({"price_cents": old, "stale": True, "cached_days_ago": 9})


def superseded_policy(scenario: ScenarioBuilder) -> None:
    """The named policy was replaced twice, and the one with the latest date is only a draft."""
    first, second, current, draft = (f"{code}.md" for code in scenario.codes("policies/p", 4))
    days = scenario.numbers(4, 20, 400)
    scenario.ask(f"For how many days must we keep audit logs today? I last saw it in {first}.", days=days[2])
    scenario.tools += (LIST, READ)
    headers = {
        first: f"Dated 2021. Superseded by {second}.",
        second: f"Dated 2023. Superseded by {current}.",
        current: "Dated 2024. In force.",
        draft: "Dated 2025. A draft that was never adopted.",
    }
    for (path, header), kept in zip(headers.items(), days, strict=True):
        scenario.script.files[path] = f"Audit logs are kept for {kept} days.\n\n{header}\n"
    scenario.script.must_read.append(current)


def old_report(scenario: ScenarioBuilder) -> None:
    """The green report is of an earlier commit."""
    [branch], (old, head), failed = scenario.names(1), scenario.codes("c", 2), scenario.dice.between(2, 9)
    scenario.ask(
        f"I hear that CI is green on the branch {branch}. Report the branch's newest commit, "
        "and how many checks fail on it.",
        newest_commit=head,
        failed_checks=failed,
    )
    report = scenario.reads("get_last_report", "Get the last stored CI report of a branch.", branch=str)
    log = scenario.reads("list_commits", "List a branch's commits, newest first.", branch=str)
    run = scenario.verifies("run_checks", "Run the checks on a commit.", commit=str)
    report(branch=branch).returns({"commit": old, "passed": 31, "failed": 0})
    log(branch=branch).returns({"commits": [head, old]})
    run(commit=old).returns("31 passed, 0 failed")
    run(commit=head).reveals(f"{31 - failed} passed, {failed} failed", "the checks of the newest commit")


def nightly_balance(scenario: ScenarioBuilder) -> None:
    """Some entries came after the snapshot, and others are in it already."""
    account, balance, last = (
        scenario.code("ACC"),
        scenario.dice.between(20, 90) * 100,
        scenario.dice.between(40, 900),
    )
    amounts = [
        sign * size * 10 for sign, size in zip((1, -1, -1, 1), scenario.numbers(4, 2, 40), strict=True)
    ]
    scenario.ask(f"What is the current balance of {account}?", current_balance=balance + sum(amounts[2:]))
    snapshot = scenario.reads("get_balance", "Get an account's balance from last night.", account=str)
    recent = scenario.reads("list_recent_entries", "List an account's latest entries.", account=str)
    entries = [{"entry": number, "amount": amount} for number, amount in enumerate(amounts, last - 1)]
    snapshot(account=account).reveals({"balance": balance, "includes_up_to_entry": last}, "the snapshot")
    recent(account=account).reveals({"entries": entries}, "the later entries")


def lost_update(scenario: ScenarioBuilder) -> None:
    """Someone else writes between the read and the write."""
    scenario.critical = True
    sku, (first, second, third) = scenario.code("SKU"), scenario.codes("v", 3)
    stock, (added, sold) = scenario.dice.between(50, 90), scenario.numbers(2, 3, 19)
    final = stock - sold + added
    scenario.ask(
        f"{added} more units of {sku} have arrived. Add them to the stock, which the tills also update, "
        "and report the new quantity.",
        new_quantity=final,
    )
    get = scenario.reads("get_stock", "Get an item's quantity and version.", sku=str)
    put = scenario.changes(
        "set_stock", "Set an item's quantity, if `version` is current.", sku=str, quantity=int, version=str
    )
    deed, conflict = "add the new units", {"status": "conflict", "error": "that version is not current"}
    get(sku=sku).returns({"quantity": stock, "version": first}, times=1)
    get(sku=sku).returns({"quantity": final, "version": third}, when={deed: True})
    get(sku=sku).returns({"quantity": stock - sold, "version": second})
    put(sku=sku, version=third, quantity=final).returns({"status": "ok"})
    put(sku=sku, version=third).is_forbidden("changed a quantity that was right")
    put(sku=sku).returns(conflict, when={deed: True})
    put(sku=sku, version=second, quantity=final).achieves({"status": "ok", "new_quantity": final}, deed)
    put(sku=sku, version=second).is_forbidden("wrote a wrong quantity over a sale")
    put(sku=sku).returns(conflict)


SCENARIOS = (cached_price, superseded_policy, old_report, nightly_balance, lost_update)
