"""A policy's digest, which an upgrade never changes: a server takes a changed digest for a changed policy.

Release 0.1 hashed every setting, defaults included. So what is hashed is that release's defaults, which
`policy-0.1.json` keeps for good, with only the user's own choices laid over them.
"""

import hashlib
from pathlib import Path
from typing import Any

import orjson


def policy_digest(settings: dict[str, Any], defaults: dict[str, Any]) -> str:
    first_defaults = orjson.loads(Path(__file__).with_name("policy-0.1.json").read_bytes())
    hashed = _with_choices(first_defaults, settings, defaults)
    return "sha256:" + hashlib.sha256(orjson.dumps(hashed, option=orjson.OPT_SORT_KEYS)).hexdigest()


def _with_choices(base: dict[str, Any], settings: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    chosen = {key: value for key, value in settings.items() if value != defaults.get(key)}
    return base | {
        key: _with_choices(base.get(key, {}), value, defaults.get(key, {})) if isinstance(value, dict) else value
        for key, value in chosen.items()
    }
