"""One config as tables by split, wherever its rows come from. The builder and `export` both read it."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import pyarrow as pa


class View(ABC):
    name: str
    # The splits that it may have.
    names: list[str]

    @abstractmethod
    def schema(self) -> pa.Schema: ...

    @abstractmethod
    def tables(self, split: str) -> Iterator[pa.Table]: ...

    @abstractmethod
    def fingerprint(self) -> list[str]:
        """Changes whenever the rows would, given the same code."""

    def digest(self) -> str:
        """A cache key: it changes with the settings, the content of the sources and the code of this package."""
        digest = hashlib.sha256(repr((self.names, self.fingerprint())).encode())
        for module in sorted(Path(__file__).parents[1].rglob("*.py")):
            digest.update(module.read_bytes())
        return digest.hexdigest()[:32]

    def splits(self) -> list[str]:
        """The splits that have rows."""
        return self.names

    def prepared(self, scratch: str | None) -> AbstractContextManager[None]:
        """Within it, whole splits are about to be read. `scratch` is a folder with room for them."""
        return nullcontext()


class Config(View):
    """A config as `build` writes it. `kind` is `RAW`, `BINARIZED`, `SCORED` or `EXPORT`."""

    kind: str

    @abstractmethod
    def side(self, key: int) -> str | None:
        """`train` or `test` for a `prompt_key`, or None if that cannot be told."""
