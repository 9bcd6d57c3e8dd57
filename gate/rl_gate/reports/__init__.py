"""Every output is rendered from the one Verdict."""

from importlib import import_module

from rl_gate.verdict import Verdict


def render(verdict: Verdict, kind: str, **options: object) -> bytes:
    """`kind` is "json", or a module here that has a `render`. Those load on demand, as charts are slow to import."""
    if kind == "json":
        return verdict.to_json()
    text: str = import_module(f"{__name__}.{kind}").render(verdict, **options)
    return text.encode()
