"""Errors that a user can fix. Each message gives the place, the cause and the remedy."""


class InputError(ValueError):
    """A path, argument or setting cannot be used."""


class DamagedFile(Exception):
    """A file was found, but its content cannot be read to the end. That is evidence, not bad usage."""

    def __init__(self, cause: str, remedy: str, *, cut_short: bool = False) -> None:
        super().__init__(cause)
        self.cause, self.remedy, self.cut_short = cause, remedy, cut_short


def missing_extra(needed_for: str, extra: str) -> InputError:
    return InputError(
        f"{needed_for} needs the '{extra}' extra. Install it from a checkout of rl-gate: pip install '.[{extra}]'"
    )
