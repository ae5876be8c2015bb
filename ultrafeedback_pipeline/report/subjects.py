"""What a report is about: one set of pairs, or each config of pairs in a dataset folder."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from ..dataset.configs import SCORED, Configs
from ..dataset.folder import DROPPED, MANIFEST, own_files, read_manifest
from ..dataset.names import BINARIZED, RAW
from ..dataset.ranking import row_entry
from ..dataset.upstream import resolve_pinned
from ..errors import hub_errors
from ..files.readers import Reader
from ..files.sources import File, Source, parse_spec
from ..settings import Build, RankBy
from .cases import Case, read_cases, split_cases, split_readers

_DROP_EXAMPLES = 3


@dataclass
class Subject:
    """`built` is what the manifest says of a folder's config, and `drops` has a few of its dropped rows by reason."""

    name: str
    cases: Iterator[Case]
    splits: list[str]
    rank_by: RankBy = "fine-grained"
    built: dict[str, Any] | None = None
    drops: dict[str, list[str]] = field(default_factory=dict)
    marked_cut_off: int | None = None


def find_subjects(spec: str, columns: Mapping[str, str]) -> tuple[Source, list[Subject]]:
    one_file = Path(spec).expanduser().is_file() or spec.startswith("hf://")
    _, _, config, split = (None,) * 4 if one_file or Path(spec).is_dir() else parse_spec(spec)
    # A dataset of ours has `raw`, or a single config.
    source = resolve_pinned(spec, prefer=RAW)
    home = source.files[0]
    manifest = None if one_file or split else _manifest(home)
    built = {
        name: held
        for name, held in (manifest or {}).get("configs", {}).items()
        if "rule" in held and held["splits"] and config in (None, name)
    }
    if manifest and built:
        return source, [_from_folder(home, manifest, name) for name in built]
    reader = Reader(resolve_pinned(spec), columns)
    splits = [split for split, _ in split_readers(reader)]
    return source, [Subject(config or source.name, _paired(read_cases(reader)), splits)]


def _manifest(home: File) -> dict[str, Any] | None:
    if home.revision:
        from huggingface_hub import file_exists

        with hub_errors(home.root):
            if not file_exists(home.root, MANIFEST, repo_type="dataset", revision=home.revision):
                return None
    return read_manifest(File(home.root, MANIFEST, home.revision).path())


def _paired(cases: Iterator[Case]) -> Iterator[Case]:
    """Rows that state no pair get the one that `build` would give them."""
    pairings = Configs(Build()).pairings
    for case in cases:
        if not (case.stated or case.error):
            rewarded = any(response.reward is not None for response in case.row.responses)
            pairs = pairings[SCORED if rewarded else BINARIZED].pairs(row_entry(case.row))
            case.pairs, case.unpaired = ([], pairs) if isinstance(pairs, str) else (pairs, None)
        yield case


def _from_folder(home: File, manifest: dict[str, Any], name: str) -> Subject:
    """The pairs are read from their own files, so that the report shows what a user would load."""
    held = manifest["configs"][name]
    seen = manifest["inputs"][held["input"]]

    def reader(config: str) -> Reader:
        own, splits = own_files(manifest), manifest["configs"][config]["splits"]
        files = {s: [File(home.root, n, home.revision) for n in splits[s]["files"] if n in own] for s in splits}
        return Reader(Source(config, files))

    splits = split_readers(reader(name))
    streams = [split_cases(*split) for split in splits]
    if held["kind"] == BINARIZED:
        cases = _joined(read_cases(reader(RAW)), streams, one_each=held["rule"] != "all")
    else:
        cases = (case for stream in streams for case in (_merged(stream) if held["rule"] == "all" else stream))
    return Subject(
        name,
        cases,
        [split for split, _ in splits],
        manifest["settings"]["rank_by"],
        held,
        _drops(File(home.root, DROPPED, home.revision), name),
        # The published columns have no place for the marks, so only their number is known.
        seen["cut_off"] if seen["cut_off"] or "generate" in seen["stages"] else None,
    )


def _joined(raw: Iterator[Case], streams: list[Iterator[Case]], one_each: bool) -> Iterator[Case]:
    """Raw rows with their pairs. Every split is in the order of `raw`, so nothing need be held in memory."""
    heads = [next(stream, None) for stream in streams]
    for case in raw:
        case.stated = True
        for number, stream in enumerate(streams):
            while (head := heads[number]) and not (one_each and case.pairs) and _attach(head, case):
                heads[number] = next(stream, None)
        case.unpaired = None if case.pairs else "dropped"
        yield case
    # What is left was changed after the build. It is checked as it stands, without ratings.
    for head, stream in zip(heads, streams, strict=True):
        if head:
            yield head
            yield from stream


def _attach(pair: Case, case: Case) -> bool:
    if pair.error or (pair.row.prompt, pair.row.history) != (case.row.prompt, case.row.history):
        return False
    sides = pair.row.responses
    chosen = case.position(sides[0])
    rejected = case.position(sides[1], other_than=chosen)
    if chosen is None or rejected is None:
        return False
    case.row.responses[chosen].reward, case.row.responses[rejected].reward = sides[0].reward, sides[1].reward
    case.pairs.append((chosen, rejected))
    case.split = pair.split
    return True


def _merged(cases: Iterator[Case]) -> Iterator[Case]:
    """The rule `all` writes a scored row once for each of its pairs."""
    for _, (first, *rest) in groupby(cases, lambda case: (case.row.conversation(), case.row.responses)):
        first.pairs += [pair for case in rest for pair in case.pairs]
        yield first


def _drops(file: File, config: str) -> dict[str, list[str]]:
    examples: dict[str, list[str]] = {}
    with file.open() as stream:
        for batch in pq.ParquetFile(stream).iter_batches():
            for drop in batch.to_pylist():
                if drop["config"] == config and len(found := examples.setdefault(drop["reason"], [])) < _DROP_EXAMPLES:
                    found.append(drop["detail"])
    return examples
