"""The screens that pages are tried at, and what tests do on an open page."""

PHONE, DESKTOP = {"width": 360, "height": 740}, {"width": 1240, "height": 900}


def unfold(page):
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")


def copied(page):
    return page.evaluate("navigator.clipboard.readText()")
