"""The reference pages say what the code has, and all of it."""

import re
import runpy

import msgspec
import pytest

from rl_gate.checks.catalog import CHECKS
from rl_gate.checks.settings import Terms
from rl_gate.verdict import Verdict
from rl_gate_adapters.formats.averages import DIALECT
from rl_gate_adapters.formats.catalog import engine_formats
from rl_gate_tape.events import EVENT_TYPES
from support.manual import ROOT

WRITER = runpy.run_path(str(ROOT / "docs/write_tables.py"))


def page(name):
    return (ROOT / f"docs/{name}.md").read_text()


@pytest.mark.parametrize("path", WRITER["PAGES"], ids=lambda path: path.name)
def test_the_generated_parts_are_current(path):
    text = path.read_text()
    assert text == WRITER["with_current_parts"](text), "Run `make docs`."


def test_every_check_and_command_has_its_section():
    assert re.findall(r"(?m)^### (.*)", page("checks")) == list(CHECKS)
    assert set(re.findall(r"(?m)^### (.*)", page("commands"))) == set(WRITER["COMMANDS"])


def test_every_adapter_with_public_names_has_its_section():
    adapters = ROOT / "adapters/rl_gate_adapters"
    sources = {path.stem: path for path in adapters.glob("[a-z]*.py")}
    sources |= {path.parent.name: path for path in adapters.glob("*/__init__.py")}
    public = {name for name, path in sources.items() if '__all__ = ["' in path.read_text()}
    in_brief = re.search(r"generated: adapters (.*) -->", page("python"))[1].split()
    assert {*in_brief, *re.findall(r"generated: api rl_gate_adapters\.(\w+)", page("python"))} == public


TAPE_KEYS = [field.name for kind in EVENT_TYPES.values() for field in msgspec.structs.fields(kind)]
WRITTEN_BY_HAND = {
    "commands": [field.alias or name for name, field in Verdict.model_fields.items()],
    "policy": list(Terms.model_fields),
    "tape-format": [*EVENT_TYPES, *DIALECT.events, *TAPE_KEYS],
    "file-formats": list(engine_formats()),
}


@pytest.mark.parametrize("name", WRITTEN_BY_HAND)
def test_a_page_names_every_key_of_its_subject(name):
    assert [key for key in WRITTEN_BY_HAND[name] if not re.search(rf'[`"\[]{key}[`"\].]', page(name))] == []


def test_the_architecture_shows_every_folder():
    packages = ("gate/rl_gate", "tape/rl_gate_tape")
    folders = {path.parent.name for package in packages for path in (ROOT / package).rglob("__init__.py")}
    assert [name for name in sorted(folders) if f"{name}/" not in page("architecture")] == []
