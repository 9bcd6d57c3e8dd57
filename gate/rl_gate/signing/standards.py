"""How the policy of a signed pass compares with a profile."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from rl_gate.checks.catalog import CHECKS
from rl_gate.policy import Policy
from rl_gate.signing.statement import SignedPass
from rl_gate.verdict import Finding, Profile
from rl_gate.waivers import today
from rl_gate_tape.text import quote, shorten

# A word that this release does not know ranks lowest.
_LEVELS = {"warn": 1, "block": 2, "required": 3}
_PROFILES = {"default": 1, "release": 2}


def shortfalls(signed: SignedPass, profile: Profile) -> Iterator[Finding]:
    again = f"Judge and sign the run again with --profile {profile}, with no check skipped or lowered."
    if _PROFILES.get(signed.profile, 0) < _PROFILES[profile]:
        yield Finding(message=f"the run was judged under the profile {quote(signed.profile)}", remedy=again)
    ran_at = {check.id: check.level for check in signed.checks}
    for check in CHECKS.values():
        wanted = check.levels[profile]
        if check.id not in ran_at:
            # A new check starts at warn, so that an upgrade does not void what was signed before it.
            if wanted != "warn":
                yield Finding(message=f"{check.id} did not run, and {profile} has it at {wanted}", remedy=again)
        elif _LEVELS.get(ran_at[check.id], 0) < _LEVELS.get(wanted, 0):
            level = "was turned off" if ran_at[check.id] == "off" else f"ran at {shorten(ran_at[check.id])}"
            yield Finding(message=f"{check.id} {level}, and {profile} has it at {wanted}", remedy=again)
    for waiver in signed.waivers:
        if waiver.expires < today().isoformat():
            message = f"the waiver of {shorten(waiver.check)} expired on {shorten(waiver.expires)}"
            yield Finding(message=message, remedy="Renew the waiver, and judge and sign the run again.")


def own_settings(signed: SignedPass) -> Iterator[str]:
    """Each setting that is not its profile's own. Whether that is looser or stricter is for the reader to say."""
    usual = dict(_flat(Policy(profile="release" if signed.profile == "release" else "default").in_effect))
    for name, value in _flat(signed.policy.settings):
        if value != usual.get(name):
            instead = "" if usual.get(name) is None else f", in the place of {json.dumps(usual[name])}"
            yield f"{shorten(name, 120)} = {shorten(json.dumps(value, ensure_ascii=False), 120)}{instead}"


def _flat(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
