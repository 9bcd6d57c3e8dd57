"""One module per engine. Each names its public API in its own `__all__`; `formats` holds the file readers."""

__all__: list[str] = []
