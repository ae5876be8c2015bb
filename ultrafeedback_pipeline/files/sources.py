"""Where rows come from: a file, a folder or a Hub dataset, resolved to a list of files."""

import hashlib
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from io import BufferedReader
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from ..errors import UserError, hub_errors

CARD = "README.md"
SUFFIXES = (".parquet", ".arrow", ".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt")
_NOT_DATA = re.compile(r"(^|/)(\.|(dataset_infos?|dataset_dict|state|manifest)\.json$|cache-.*\.arrow$)")
_HUB_FILE = re.compile(r"hf://datasets/(?P<repo>[^/@]+/[^/@]+)(@(?P<revision>[^/]+))?/(?P<file>.+)")
_SPEC = re.compile(r"(?P<name>.+?)(@(?P<revision>[^:@]+))?(:(?P<config>[\w.-]*)(:(?P<split>\w+))?)?")


@dataclass(frozen=True)
class File:
    """One data file. `root` is a folder, or a Hub repo when there is a `revision`."""

    root: str
    name: str
    revision: str | None = None
    streaming: bool = False

    def __str__(self) -> str:
        return f"{self.root}/{self.name}" if self.revision else str(Path(self.root, self.name))

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name.lower().removesuffix(".gz")).suffix

    def path(self) -> Path:
        """The file on this machine, downloaded if need be."""
        if self.revision is None:
            return Path(self.root, self.name)
        from huggingface_hub import hf_hub_download

        with hub_errors(str(self)):
            return Path(hf_hub_download(self.root, self.name, repo_type="dataset", revision=self.revision))

    def open(self) -> BufferedReader:
        if self.revision and self.streaming:
            from huggingface_hub import HfFileSystem

            with hub_errors(str(self)):
                stream: Any = HfFileSystem().open(f"datasets/{self.root}@{self.revision}/{self.name}")
                return stream
        return self.path().open("rb")

    def sha256(self) -> str:
        with self.open() as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()


@dataclass(frozen=True)
class Source:
    """`name` is safe to publish: a repo id or a base name, never a path."""

    name: str
    splits: dict[str, list[File]]
    revision: str | None = None

    def fingerprint(self) -> list[str]:
        """Changes whenever the content does."""
        return [f"{file.name} {file.revision or file.sha256()}" for file in self.files]

    @property
    def files(self) -> list[File]:
        # A binarized set repeats its pairs in the sft and gen splits.
        pairs = [split for split in self.splits if split.endswith("_prefs")]
        return [file for split in pairs or self.splits for file in self.splits[split]]


def resolve(spec: str | Path, prefer: str | None = None, streaming: bool = False) -> Source:
    """Resolve `PATH_OR_REPO[@REVISION][:CONFIG[:SPLIT]]` or `hf://datasets/REPO[@REVISION]/FILE`.

    `prefer` is the config to take if none is named.
    """
    path = Path(spec).expanduser()
    if path.is_file():
        return Source(path.name, {"train": [File(str(path.parent), path.name)]})
    if match := _HUB_FILE.fullmatch(str(spec)):
        commit, names = _list_repo(match["repo"], match["revision"])
        if match["file"] not in names:
            raise UserError(f"{match['repo']} has no file {match['file']}")
        return Source(match["repo"], {"train": [File(match["repo"], match["file"], commit, streaming)]}, commit)
    name, revision, config, split = (str(path), None, None, None) if path.is_dir() else parse_spec(str(spec))
    if (folder := Path(name).expanduser()).is_dir():
        if revision:
            raise UserError(f"{name} is a folder, so it has no revision {revision}")
        root, name = str(folder), folder.resolve().name
        names = sorted(f.relative_to(folder).as_posix() for f in folder.rglob("*") if f.is_file())
    elif not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) or File("", name).suffix in SUFFIXES:
        raise UserError(f"{spec}: no such file or folder (a Hub dataset is written ORG/NAME)")
    else:
        root, (revision, names) = name, _list_repo(name, revision)

    configs = card_configs(File(root, CARD, revision).path()) if CARD in names else {}
    if configs:
        patterns = configs[_pick_config(name, list(configs), config, prefer)]
        splits = {s: [n for n in names if any(_matches(n, p) for p in ps)] for s, ps in patterns.items()}
    else:
        splits = _splits_by_name([n for n in names if not config or n.startswith(f"{config}/")])
    if split and split not in splits:
        raise UserError(f"{name} has no split {split!r}; it has {', '.join(splits)}")
    files = {s: [File(root, n, revision, streaming) for n in splits[s]] for s in splits if split in (None, s)}
    if not files or not all(files.values()):
        raise UserError(f"{spec} lacks data files ({', '.join(SUFFIXES)}); name the file itself")
    return Source(name, files, revision)


def parse_spec(spec: str) -> tuple[str, str | None, str | None, str | None]:
    if not (match := _SPEC.fullmatch(spec)):
        raise UserError(f"{spec!r} is not a source; write PATH or ORG/NAME[@REVISION][:CONFIG[:SPLIT]]")
    return match["name"], match["revision"], match["config"] or None, match["split"]


def card_configs(card: Path) -> dict[str, dict[str, list[str]]]:
    """File patterns by config and split from a card's header, the default config first."""
    header = re.match(r"\s*---\n(.*?)\n---", card.read_text("utf-8-sig", errors="replace"), re.DOTALL)
    try:
        entries = (yaml.safe_load(header[1]) or {}).get("configs", []) if header else []
    except yaml.YAMLError as error:
        raise UserError(f"{card}: its header is not valid YAML") from error
    configs: dict[str, dict[str, list[str]]] = {}
    for entry in sorted(entries, key=lambda entry: not entry.get("default")):
        prefix = f"{entry['data_dir']}/" if "data_dir" in entry else ""
        splits = configs.setdefault(entry["config_name"], {})
        for files in _listed(entry.get("data_files", "*")):
            split, paths = (files["split"], files["path"]) if isinstance(files, dict) else ("train", files)
            splits.setdefault(split, []).extend(prefix + path for path in _listed(paths))
    return configs


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _matches(name: str, pattern: str) -> bool:
    return fnmatchcase(name, pattern.removeprefix("./").replace("**/", "*")) and _is_data(name)


def _is_data(name: str) -> bool:
    return File("", name).suffix in SUFFIXES and not _NOT_DATA.search(name)


def _list_repo(repo: str, revision: str | None) -> tuple[str, list[str]]:
    from huggingface_hub import HfApi

    with hub_errors(f"{repo}@{revision}" if revision else repo):
        info = HfApi().dataset_info(repo, revision=revision)
    return str(info.sha), sorted(file.rfilename for file in info.siblings or [])


def _pick_config(name: str, configs: list[str], config: str | None, prefer: str | None) -> str:
    if config and config not in configs:
        raise UserError(f"{name} has no config {config!r}; it has {', '.join(configs)}")
    if chosen := config or next((c for c in (prefer, "default") if c in configs), None):
        return chosen
    if len(configs) > 1:
        raise UserError(f"{name} has the configs {', '.join(configs)}; add one, as in {name}:{configs[0]}")
    return configs[0]


def _splits_by_name(names: list[str]) -> dict[str, list[str]]:
    names = [name for name in names if _is_data(name)]
    # Beside other data, a text file is a licence or notes.
    names = [name for name in names if not name.endswith(".txt")] or names
    splits: dict[str, list[str]] = {}
    for name in names:
        match = re.search(r"(?:^|[/_.-])((?:train|test|validation|valid|dev)(?:_[a-z]+)?)[/_.-]", name)
        splits.setdefault(match[1] if match else "train", []).append(name)
    return splits
