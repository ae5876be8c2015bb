"""One config, made from its sources as it is read."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import pyarrow as pa

from .. import schemas
from ..errors import UserError
from ..settings import Build, checked
from .configs import SCORED, SPLITS, Configs, Part
from .names import ARMORM_GEMMA2, BINARIZED, RAW
from .tally import Tally
from .view import Config


class MadeConfig(Config):
    def __init__(self, name: str, settings: Build) -> None:
        self.name, self.kind = name, name if name in (RAW, BINARIZED) else SCORED
        self.names = list(SPLITS[self.kind])
        self._input = SCORED if self.kind == SCORED else RAW
        if self.kind == SCORED and not settings.scored and (settings.raw or name != ARMORM_GEMMA2):
            raise UserError(f"the config {name!r} needs scored=SOURCE; the others are {RAW} and {BINARIZED}")
        if self.kind != SCORED and settings.scored and not settings.raw:
            raise UserError(f"the config {name!r} needs raw=SOURCE")
        if self.kind == SCORED:
            if settings.scored_name not in (None, name):
                raise UserError(f"the scored config is named both {name} and {settings.scored_name}")
            settings = checked(Build, {**msgspec.structs.asdict(settings), "scored_name": name})
        # Streaming until told otherwise, so that making a builder downloads no data.
        self._configs = Configs(settings, streaming=True)
        self._spool: Path | None = None

    def schema(self) -> pa.Schema:
        return self._configs.schema(self.kind)

    def splits(self) -> list[str]:
        if splits := self._configs.splits(self.kind):
            return splits
        hint = "; for scored rows or pairs, ask for the config 'scored'" if self.kind == BINARIZED else ""
        raise UserError(f"no row of {self._configs.readers[self._input].source.name} gives a pair{hint}")

    def side(self, key: int) -> str:
        return "test" if self._configs.sides.is_test(key) else "train"

    def fingerprint(self) -> list[str]:
        sources = [reader.source for reader in self._configs.readers.values()]
        sources += [source for found in self._configs.benchmarks.sources.values() for source in found]
        return [repr(self._configs.settings), *(repr((source.name, source.fingerprint())) for source in sources)]

    def tables(self, split: str) -> Iterator[pa.Table]:
        if self._spool is None:
            yield from (part.table for part in self._parts() if part.split == split)
        elif (self._spool / split).exists():
            with pa.OSFile(str(self._spool / split)) as stream:
                yield from (pa.Table.from_batches([batch]) for batch in pa.ipc.open_stream(stream))

    @contextmanager
    def prepared(self, scratch: str | None) -> Iterator[None]:
        """Download this config's source and read it once for all splits, where streaming reads it for each."""
        readers = self._configs.readers
        readers[self._input] = replace(readers[self._input], source=readers[self._input].source.downloading())
        if self.kind == RAW:
            if readers[RAW].source.revision:
                # A stream's columns were judged by its first rows.
                vars(self._configs).pop("raw_schema", None)
            yield
            return
        with TemporaryDirectory(dir=scratch) as folder:
            with ExitStack() as stack:
                writers = {
                    split: stack.enter_context(pa.ipc.new_stream(f"{folder}/{split}", self.schema()))
                    for split in self.splits()
                }
                for part in self._parts():
                    writers[part.split].write_table(part.table)
            self._spool = Path(folder)
            try:
                yield
            finally:
                self._spool = None

    def _parts(self) -> Iterator[Part]:
        if self.kind == SCORED:
            parts = self._configs.from_scored(Tally())
        else:
            parts = self._configs.from_raw(_Watch(self.schema()) if self.kind == RAW else Tally(), (self.kind,))
        return (part for part in parts if len(part.table))


class _Watch(Tally):
    """Refuses to lose a column that a stream's first rows lacked."""

    def __init__(self, schema: pa.Schema) -> None:
        super().__init__()
        self._absent = [name for name in schemas.OPTIONAL if name not in schema.names]

    def add_table(self, table: pa.Table) -> None:
        for name in self._absent:
            if table[name].null_count < len(table):
                raise UserError(f"only later rows have `{name}`, so this source cannot be streamed; load it whole")
