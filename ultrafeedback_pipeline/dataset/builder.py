"""One config of `Configs`, as the `datasets` builder needs it."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import pyarrow as pa

from ..errors import UserError
from ..settings import Build
from .configs import SCORED, Configs, Part
from .names import ARMORM_GEMMA2, BINARIZED, RAW
from .tally import Tally


class OneConfig:
    def __init__(self, name: str, settings: Build) -> None:
        self.kind = name if name in (RAW, BINARIZED) else SCORED
        if self.kind == SCORED and not settings.scored and (settings.raw or name != ARMORM_GEMMA2):
            raise UserError(f"the config {name!r} needs scored=SOURCE; the others are {RAW} and {BINARIZED}")
        if self.kind != SCORED and settings.scored and not settings.raw:
            raise UserError(f"the config {name!r} needs raw=SOURCE")
        if self.kind == SCORED:
            settings = msgspec.structs.replace(settings, scored_name=name)
        # Streaming until told otherwise, so that making a builder downloads no data.
        self._configs = Configs(settings, streaming=True)
        self._spool: Path | None = None

    def schema(self) -> pa.Schema:
        return self._configs.schema(self.kind)

    def splits(self) -> list[str]:
        if splits := self._configs.splits(self.kind):
            return splits
        raise UserError("no row of the source gives a pair; `create_dataset.py build` lists the reasons")

    def fingerprint(self) -> str:
        """Changes with the settings, the content of the sources and the code of this package."""
        digest = hashlib.sha256(msgspec.json.encode(self._configs.settings))
        sources = [reader.source for reader in self._configs.readers.values()]
        sources += [source for found in self._configs.benchmarks.sources.values() for source in found]
        digest.update(msgspec.json.encode([source.fingerprint() for source in sources]))
        for module in sorted(Path(__file__).parents[1].rglob("*.py")):
            digest.update(module.read_bytes())
        return digest.hexdigest()

    def tables(self, split: str) -> Iterator[pa.Table]:
        if self._spool is None:
            yield from (part.table for part in self._parts() if part.split == split and len(part.table))
        else:
            with pa.OSFile(str(self._spool / split)) as stream:
                yield from (pa.Table.from_batches([batch]) for batch in pa.ipc.open_stream(stream))

    @contextmanager
    def prepared(self, scratch: str | None) -> Iterator[None]:
        """Download the sources and read them once for all splits, where streaming reads them for each."""
        streaming, self._configs = self._configs, Configs(self._configs.settings)
        try:
            with TemporaryDirectory(dir=scratch) as folder:
                with ExitStack() as stack:
                    writers = {
                        split: stack.enter_context(pa.ipc.new_stream(f"{folder}/{split}", self.schema()))
                        for split in self.splits()
                    }
                    for part in self._parts():
                        if len(part.table):
                            writers[part.split].write_table(part.table)
                self._spool = Path(folder)
                yield
        finally:
            self._spool, self._configs = None, streaming

    def _parts(self) -> Iterator[Part]:
        if self.kind == SCORED:
            return self._configs.from_scored(Tally())
        return self._configs.from_raw(Tally(), (self.kind,))
