from tests.support.reference import PAGES, ROOT, render

for page in PAGES:
    (ROOT / "docs" / page).write_text(render(page))
