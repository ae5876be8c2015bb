"""A file as blocks of untyped records. Knows the file formats, and nothing of what the columns mean."""

import csv
import gzip
import io
import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq

from ..errors import UserError, first_line
from .sources import SUFFIXES, File

MAX_ROW_BYTES = 16 << 20
_BLOCK_BYTES = 4 << 20
_BLOCK_ROWS = 256
_TITLE_LINES = 20

# Tells whether a line's cells are the header of a table.
IsHeader = Callable[[list[str]], bool]


@dataclass
class Block:
    """Consecutive rows of a file: lines of JSON not yet parsed, an Arrow table, or Python values."""

    file: File
    first: int
    count: int
    data: bytes | pa.Table | list[Any]

    def place(self, index: int) -> str:
        return f"{self.file.name} row {self.first + index}"

    def records(self) -> Iterator[tuple[int, Any]]:
        """Each row with its index in the block. Blank lines are counted and skipped."""
        if isinstance(self.data, bytes):
            for index, line in enumerate(self.data.split(b"\n")):
                with _read_errors(f"{self.file} row {self.first + index}"):
                    if text := line.decode("utf-8-sig").strip():
                        yield index, json.loads(text)
        else:
            with _read_errors(str(self.file)):
                rows = self.data if isinstance(self.data, list) else self.data.to_pylist()
            yield from ((index, row) for index, row in enumerate(rows) if row is not None)

    def may_have(self, column: str) -> bool:
        """False only if no row has a column of this exact name. Parses nothing."""
        if isinstance(self.data, bytes):
            return f'"{column}"'.encode() in self.data
        return isinstance(self.data, list) or column in self.data.column_names

    def table(self, schema: pa.Schema) -> pa.Table | None:
        """The block in `schema` with no Python objects made, or None unless it fits exactly."""
        table = self.data
        if isinstance(table, list):
            return None
        if isinstance(table, bytes):
            read = pyarrow.json.ReadOptions(use_threads=False, block_size=len(table) + 1)
            parse = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error")
            try:
                table = pyarrow.json.read_json(pa.BufferReader(table), read, parse)
                table.validate(full=True)
            except pa.ArrowException:
                return None
        if len(table) != self.count or not all(c in schema for c in table.schema):
            return None
        columns = [table[c.name] if c in table.schema else pa.nulls(len(table), c.type) for c in schema]
        return pa.table(columns, schema=schema)


def blocks(file: File, is_header: IsHeader) -> Iterator[Block]:
    if file.suffix not in SUFFIXES:
        raise UserError(f"{file}: cannot tell the format; use one of {', '.join(SUFFIXES)} (.gz may follow)")
    with _read_errors(str(file)), file.open() as stored:
        stream: Any = gzip.GzipFile(fileobj=stored) if file.name.lower().endswith(".gz") else stored
        first, parts = _parts(file, stream, is_header)
        for data in parts:
            count = _line_count(data) if isinstance(data, bytes) else len(data)
            yield Block(file, first, count, data)
            first += count


def _parts(file: File, stream: IO[bytes], is_header: IsHeader) -> tuple[int, Iterator[Any]]:
    """The number of the first row, and the rows in parts."""
    if file.suffix == ".parquet":
        reader = pq.ParquetFile(stream, pre_buffer=False, buffer_size=_BLOCK_BYTES)
        return 1, _tables(reader.iter_batches(_BLOCK_ROWS, use_threads=False))
    if file.suffix == ".arrow":
        return 1, _tables(pa.ipc.open_stream(stream))
    if file.suffix in (".csv", ".tsv"):
        return _delimited(stream, is_header)
    if file.suffix == ".txt":
        texts = (io.StringIO(data.decode("utf-8-sig"), newline=None) for data in _lines(file, stream))
        return 1, ([line.strip() or None for line in text] for text in texts)
    # Either extension is used for either layout: `Dataset.to_json` writes lines to a .json.
    is_array = stream.read(1024).decode("utf-8-sig", errors="replace").lstrip().startswith("[")
    stream.seek(0)
    if not is_array:
        return 1, _lines(file, stream)
    rows = json.loads(stream.read().decode("utf-8-sig"))
    return 1, (rows[start : start + _BLOCK_ROWS] for start in range(0, len(rows), _BLOCK_ROWS))


def _tables(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.Table]:
    return (pa.Table.from_batches([batch]) for batch in batches)


def _line_count(data: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n"))) + (not data.endswith(b"\n"))


def _lines(file: File, stream: IO[bytes]) -> Iterator[bytes]:
    while data := stream.read(_BLOCK_BYTES):
        start = data.rfind(b"\n") + 1
        data += stream.readline(MAX_ROW_BYTES)
        if len(data) - start > MAX_ROW_BYTES:
            raise UserError(f"{file}: a row is larger than the limit of {MAX_ROW_BYTES >> 20} MB")
        yield data


def _delimited(stream: IO[bytes], is_header: IsHeader) -> tuple[int, Iterator[pa.Table]]:
    """The header is the first line that names a known column; it also shows the delimiter."""
    head = stream.read(1 << 16).decode("utf-8-sig", errors="replace").splitlines()[:_TITLE_LINES]
    stream.seek(0)
    headers = (
        (number, delimiter, cells)
        for number, line in enumerate(head)
        for delimiter, cells in sorted(
            ((d, next(csv.reader([line], delimiter=d), [])) for d in ",;\t|"), key=lambda c: -len(c[1])
        )
        if is_header(cells)
    )
    skip, delimiter, names = next(headers, (0, ",", next(csv.reader(head), [])))
    reader = pyarrow.csv.open_csv(
        stream,
        pyarrow.csv.ReadOptions(skip_rows=skip, block_size=MAX_ROW_BYTES, use_threads=False),
        pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
        # Every cell is text, so that "007" and "NA" stay as they are.
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    return skip + 2, _tables(reader)


@contextmanager
def _read_errors(place: str) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        raise UserError(f"{place}: the text is not UTF-8; save the file as UTF-8") from error
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}" if error.lineno > 1 else f"column {error.colno}"
        raise UserError(
            f"{place}: not valid JSON at {where} ({error.msg}); expected an array, or one object a line"
        ) from error
    except RecursionError as error:
        raise UserError(f"{place}: the JSON is nested too deeply") from error
    except (pa.ArrowException, OSError, EOFError, zlib.error, csv.Error) as error:
        raise UserError(f"{place}: cannot be read: {first_line(error)[:200]}") from error
