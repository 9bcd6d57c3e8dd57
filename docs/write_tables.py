"""Write the generated parts of the reference from the code: `make docs`.

In a page, `<!-- generated: NAME ARGUMENT -->` up to `<!-- end -->` holds what the function NAME below returns.
"""

import ast
import inspect
import json
import re
import textwrap
from collections import Counter, defaultdict
from importlib.util import find_spec
from pathlib import Path

from rl_gate.checks.catalog import CHECKS
from rl_gate.checks.settings import BenchmarkRules, DomainTerms, Terms
from rl_gate.cli.app import parser_for
from rl_gate.policy.descriptions import levels_of
from rl_gate.policy.waivers import Waiver
from rl_gate.service.app import _ROUTERS

PAGES = [Path(__file__).with_name(f"{name}.md") for name in ("checks", "commands", "policy", "python", "routes")]
COMMANDS = parser_for().commands
_BLOCK = re.compile(r"(<!-- generated: (.*?) -->\n).*?(<!-- end -->)", re.DOTALL)
_WIDTH = 110
# The page says once what PATH is.
_AS_FOR_JUDGE = ("What `judge` takes", "The run's tape, or its parts")
# Only the Recorder and the adapters call these.
_INTERNAL = ("Round", "end_if_empty", "of_kind", "of_value")


def _table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |\n" for line in lines)


def _code(names):
    return ", ".join(f"`{name}`" for name in names)


def _wrapped(text):
    """Each line becomes a paragraph, or an item of a list."""
    wrapped = ""
    for line in text.splitlines():
        indent = "  " if line.startswith("- ") else ""
        gap = "\n" if indent and wrapped.rpartition("\n\n")[2].startswith("- ") else "\n\n"
        wrapped += gap + textwrap.fill(
            line, _WIDTH, subsequent_indent=indent, break_on_hyphens=False, break_long_words=False
        )
    return wrapped.lstrip() + "\n"


def _items(rows):
    return _wrapped("\n".join(f"- {term}: {meaning}" for term, meaning in rows)) if rows else ""


def _keys(model):
    """By name: the key with its default, and its meaning."""

    def term(name, field):
        if field.default is None:
            return f"`{name}`"
        return f"`{name}` ({'required' if field.is_required() else f'default {json.dumps(field.default)}'})"

    return {name: (term(name, it), it.description) for name, it in model.model_fields.items() if it.description}


def settings(table):
    models = {"top": Terms, "domains": DomainTerms, "benchmarks": BenchmarkRules, "waivers": Waiver}
    return _items(_keys(models[table]).values())


def check_index():
    def links(chosen):
        return ", ".join(f"[`{it.id}`](#{it.id})" for it in chosen)

    by_level = defaultdict(list)
    for check in CHECKS.values():
        by_level[levels_of(check).removeprefix("level ")].append(check)
    by_domain = f"These are also run on each domain: {_code(it.id for it in CHECKS.values() if it.by_domain)}."
    rows = [(level, links(chosen)) for level, chosen in by_level.items()]
    return f"{_table(['Level', 'Checks'], rows)}\n{_wrapped(by_domain)}"


def checks(family):
    def entry(check):
        """A key that the text explains gets its default there. The others are listed after it."""
        text, listed = f"**Risk.** {check.risk}\n**Rule.** {check.rule}\n**Remedy.** {check.remedy}", []
        for name, (term, meaning) in _keys(check.settings).items():
            if f"`{name}`" in text:
                text = text.replace(f"`{name}`", term.replace(" (default [])", "").replace(" (default false)", ""), 1)
            else:
                listed.append((term, meaning))
        return "\n".join(filter(None, [f"### {check.id}\n", _wrapped(text), _items(listed)]))

    return "\n".join(entry(check) for check in CHECKS.values() if check.family == family)


def _is_a_flag(parameter):
    return parameter.opts[0].startswith("-")


def _term(parameter):
    term = " ".join(filter(None, [parameter.opts[0] if _is_a_flag(parameter) else "", parameter.metavar]))
    return term + "..." * (parameter.nargs == -1)


def _row(parameter):
    meaning = parameter.help.replace("  [default: ", " Default: ").replace("]", ".")
    meaning += f" Default: {parameter.default}." if parameter.default else ""
    meaning += f" Or set `{parameter.envvar}`." if parameter.envvar and parameter.envvar not in meaning else ""
    return f"`{_term(parameter)}`", meaning


def _with_subcommands(name):
    inner = getattr(COMMANDS[name], "commands", {})
    return {f"{name} {word}": each for word, each in inner.items()} or {name: COMMANDS[name]}


def _shared_rows():
    every = [each for name in COMMANDS for each in _with_subcommands(name).values()]
    counts = Counter(_row(it) for each in every for it in each.params if _is_a_flag(it))
    return sorted(row for row, count in counts.items() if count > 1)


def shared_options():
    return _items(_shared_rows())


def _usage(words, command):
    shown = [it for it in command.params if it.required or not _is_a_flag(it)]
    terms = [_term(it) if it.required else f"[{_term(it)}]" for it in shown]
    terms.sort(key=lambda term: term.startswith("-- "))  # Everything after it is the user's own command.
    return " ".join(["rl-gate", words, *terms])


def commands(*names):
    parts, shared = [], _shared_rows()
    for name in names:
        inner = _with_subcommands(name)
        usage = "\n".join(_usage(words, each) for words, each in inner.items())
        purpose = " ".join(each.help.partition("\n\n")[0] for each in inner.values())
        rows = {_row(it): it.opts[0] for each in inner.values() for it in each.params}
        own = [row for row in rows if row not in shared and not row[1].startswith(_AS_FOR_JUDGE)]
        others = [flag for row, flag in rows.items() if row in shared]
        own += [("[Shared](#shared-options)", f"{_code(others)}.")] if others else []
        parts += [f"### {name}\n", f"```\n{usage}\n```\n", _wrapped(purpose), _items(own)]
    return "\n".join(filter(None, parts))


def _tree(module):
    """From the source, as an adapter cannot be imported without its engine."""
    return ast.parse(Path(find_spec(module).origin).read_text())


def _public_names(module):
    assignments = (node for node in _tree(module).body if isinstance(node, ast.Assign))
    return next(ast.literal_eval(it.value) for it in assignments if ast.unparse(it.targets[0]) == "__all__")


def _definition(module, name):
    tree = _tree(module)
    if defined := [node for node in tree.body if getattr(node, "name", None) == name]:
        return defined[-1]  # after its overloads
    imports = (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom))
    return _definition(next(node.module for node in imports if name in (it.name for it in node.names)), name)


def _signature(name, function):
    arguments = function.args
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    # A keyword that starts with an underscore is for the adapters.
    call = re.sub(r"^self(, )?|, _\w+=None", "", ast.unparse(arguments))
    return textwrap.fill(f"{name}({call})", _WIDTH, subsequent_indent="    ")


def _fields(dataclass):
    fields = [it for it in dataclass.body if isinstance(it, ast.AnnAssign)]
    terms = ["=".join(ast.unparse(part) for part in (it.target, it.value) if part) for it in fields]
    return f"({', '.join(terms)})" if terms else ""


def _paragraphs(node):
    return [" ".join(each.split()) for each in (ast.get_docstring(node) or "").split("\n\n")]


def _described(module, names):
    """The signature and the paragraphs of each of these names, and of its public methods."""
    for name in names:
        node = _definition(module, name)
        if isinstance(node, ast.FunctionDef):
            yield _signature(name, node), _paragraphs(node)
            continue
        methods = {it.name: it for it in node.body if isinstance(it, ast.FunctionDef) and it.name not in _INTERNAL}
        is_called = "__init__" in methods and name not in _INTERNAL
        yield _signature(name, methods["__init__"]) if is_called else name + _fields(node), _paragraphs(node)
        for own, method in methods.items():
            if not own.startswith("_") and ast.get_docstring(method):
                yield _signature(f"{name}.{own}", method), _paragraphs(method)


def api(module, *names):
    """Those of its public names that are given, or else all of them."""
    return "\n".join(
        (f"```\n{signature}\n```\n\n" if "(" in signature else "") + _wrapped("\n".join(paragraphs))
        for signature, paragraphs in _described(module, names or _public_names(module))
    )


def adapters(*names):
    """In brief, as the page explains the options that they share."""
    modules = {name: f"rl_gate_adapters.{name}" for name in names}
    by_purpose = defaultdict(list)
    for name, module in modules.items():
        for signature, paragraphs in _described(module, _public_names(module)):
            by_purpose[paragraphs[0]].append(f"{name}.{signature}")
    return _items([(_code(signatures), purpose) for purpose, signatures in by_purpose.items()])


def routes(kind):
    rows = []
    for route in (route for module in _ROUTERS for route in module.router.routes):
        is_page = ".pages." in route.endpoint.__module__
        if route.include_in_schema and is_page == (kind == "pages"):
            security = route.openapi_extra["security"]
            purpose = " ".join((inspect.getdoc(route.endpoint) or "").split())
            if query := _code(each.alias for each in route.dependant.query_params):
                purpose += f" Query: {query}."
            scope = security[0]["bearer"][0] if security else "none"
            rows.append((f"`{min(route.methods)} {route.path}` ({scope})", purpose))
    return _items(rows)


_WRITERS = {
    each.__name__: each for each in (settings, check_index, checks, shared_options, commands, api, adapters, routes)
}


def with_current_parts(page: str) -> str:
    def written(block):
        name, *arguments = block[2].split()
        return f"{block[1]}\n{_WRITERS[name](*arguments)}\n{block[3]}"

    return _BLOCK.sub(written, page)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(with_current_parts(path.read_text()))
