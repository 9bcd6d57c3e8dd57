"""The foreign formats, in the order in which they are tried."""

from rl_gate_adapters.formats import completed_groups, prime_rl, sb3, slime, transitions, trl_parquet, verifiers, verl
from rl_gate_adapters.formats.importing import Format

FORMATS: dict[str, Format] = {
    module.FORMAT.name: module.FORMAT
    for module in (completed_groups, sb3, transitions, verifiers, prime_rl, verl, slime, trl_parquet)
}
