import re
import runpy
from pathlib import Path

import pytest

from glve_cedt.infra.settings_loading import KEYS

CHECKOUT = Path(__file__).parents[1]
PAGES = [CHECKOUT / "README.md", CHECKOUT / "CHANGELOG.md", *sorted(CHECKOUT.glob("docs/*.md"))]


def test_the_settings_tables_are_those_of_the_settings_classes():
    text = (CHECKOUT / "docs/settings.md").read_text()
    assert text == runpy.run_path(str(CHECKOUT / "docs/settings_tables.py"))["page"](), "run `make docs`"
    assert {key for key in KEYS if f"| `{key}` |" not in text} <= {"preset", "variant"}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_the_paths_of_code_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{file}#{anchor}"
    for path in re.findall(r"[` ]((?:benchmarks|components|flows|infra|models|tests)/[\w/]+\w\.\w+)", page.read_text()):
        assert list(CHECKOUT.glob(f"{path}*")), path
