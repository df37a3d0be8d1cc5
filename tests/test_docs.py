"""The docs must not drift from the product."""

import re

import pytest
import typer
import yaml

from docs.tables import with_tables
from loadaware.cli import build_app
from loadaware.config.loader import config_from
from loadaware.config.model import Configuration
from tests.support.process import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@each_page
def test_commands_and_flags_exist(page):
    commands = typer.main.get_command(build_app()).commands
    for name, rest in re.findall(
        r"(?:^(?:\$ )?|`)loadaware ([a-z-]+)( [^`\n#|>]*)?(?:`|$|[#>])", page.read_text(), re.MULTILINE
    ):
        if name in commands:
            known = {flag for each in commands[name].params for flag in (*each.opts, *each.secondary_opts)}
            assert set(re.findall(r"--[a-z-]+", rest)) <= known | {"--help"}, f"{name}{rest}"


@each_page
def test_generated_tables_are_current(page):
    assert with_tables(page.read_text()) == page.read_text(), "run `make docs`"


def test_the_configurations_in_the_docs_load():
    blocks = [block for page in PAGES for block in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)]
    documents = [
        each for block in blocks for each in yaml.safe_load_all(block) if {"profiles", "metricProvider"} & {*each}
    ]
    # One enables the plugin that the docs teach how to write; its own test installs it first.
    loaded = [config_from(each) for each in documents if "PreferLabel" not in str(each)]
    assert len(loaded) >= 3


def test_every_setting_is_documented():
    def keys(data):
        return {
            each for key, value in data.items() for each in (key, *(keys(value) if isinstance(value, dict) else ()))
        }

    words = set(re.findall(r"\w+", " ".join(page.read_text() for page in PAGES)))
    assert keys(Configuration().model_dump(by_alias=True)) <= words
