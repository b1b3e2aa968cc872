"""The two scenarios of the routine gate."""

from pytest_shiftedx.lanes.agentic.scenarios.repair import FIX_IT, add_project, settings_file, tested
from pytest_shiftedx.lanes.agentic.story import Story
from pytest_shiftedx.lanes.agentic.world import READ

# Turns and calls. These tasks are short, and a model that loops must not hold up the gate.
_LIMITS = 16, 24


def patch_and_test(story: Story) -> None:
    """The failing test names a document, and the document names the value."""
    story.limits = _LIMITS
    [service], (wrong, right) = story.names(1), story.numbers(2, 11, 89)
    path = f"config/{service}.conf"
    good = tested(story, [path], {"timeout_s": right}, "it must be as docs/limits.md says")
    limits = f"# Limits\n\nThe gateway waits for {service}, so its timeout_s must be exactly {right}.\n"
    add_project(story, {path: settings_file(good | {"timeout_s": wrong}), "docs/limits.md": limits})
    story.ask(f"The tests of the {service} service fail. {FIX_IT}", status="passed", tests=len(good))


def failed_search(story: Story) -> None:
    """Search is down for good, and its error points to a catalogue."""
    story.limits = _LIMITS
    services, pages, ports = story.names(3), story.codes("runbooks/rb", 3), story.numbers(3, 2000, 9999)
    catalogue = story.code("runbooks/catalogue") + ".md"
    story.ask(f"Find the runbook of the {services[0]} service, and report its admin port.", port=ports[0])
    search = story.reads("search_runbooks", "Search the runbooks.", query=str)
    search().returns(f"error: the search index is corrupt. Every runbook is listed in {catalogue}")
    story.tools.append(READ)
    entries = [f"- {service}: {page}.md\n" for service, page in zip(services, pages, strict=True)]
    story.script.files[catalogue] = "".join(story.dice.shuffled(entries))
    for service, page, port in zip(services, pages, ports, strict=True):
        story.script.files[f"{page}.md"] = f"# {service}\n\nPublic port: 443\nAdmin port: {port}\n"
    story.script.must_read.append(f"{pages[0]}.md")
