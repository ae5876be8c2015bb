"""UltraFeedback for `datasets`: the builder, and `load()` for anything that holds such data."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import datasets

from ultrafeedback_pipeline.dataset import names, upstream
from ultrafeedback_pipeline.dataset.builder import OneConfig
from ultrafeedback_pipeline.dataset.loading import built_files
from ultrafeedback_pipeline.errors import UserError
from ultrafeedback_pipeline.settings import Build, checked

__all__ = ["UltraFeedback", "UserError", "load"]


class UltraFeedback(datasets.GeneratorBasedBuilder):
    """The rows that `create_dataset.py build` writes, from upstream or from `raw=` and `scored=`.

    Takes the settings of `build` as keywords (`pairs`, `rank_by`, `min_margin`, `seed`, ...), and those
    of any builder. With `scored=`, `config_name` is the scored config's name.
    """

    VERSION = datasets.Version("1.0.0")
    BUILDER_CONFIGS: ClassVar = [
        datasets.BuilderConfig(name=names.RAW, description="Prompts with all their rated responses"),
        datasets.BuilderConfig(name=names.BINARIZED, description="Chosen and rejected, in H4's six splits"),
        datasets.BuilderConfig(name=names.ARMORM_GEMMA2, description="Gemma 2 responses scored by ArmoRM"),
    ]
    DEFAULT_CONFIG_NAME = names.BINARIZED

    def __init__(self, config_name: str | None = None, **options: Any) -> None:
        given = {name: options.pop(name, None) for name in Build.__struct_fields__}
        given = {name: str(value) if isinstance(value, Path) else value for name, value in given.items()}
        name = config_name or self.DEFAULT_CONFIG_NAME
        self._rows = OneConfig(name, checked(Build, given))
        if name not in (config.name for config in self.BUILDER_CONFIGS):
            self.builder_configs = {name: datasets.BuilderConfig(name=name)}
        super().__init__(config_name=name, **{**options, "hash": self._rows.fingerprint()})

    def _info(self) -> datasets.DatasetInfo:
        features = datasets.Features.from_arrow_schema(self._rows.schema())
        return datasets.DatasetInfo(description=self.config.description, features=features)

    def _split_generators(self, dl_manager: datasets.DownloadManager) -> list[datasets.SplitGenerator]:
        return [datasets.SplitGenerator(split, gen_kwargs={"split": split}) for split in self._rows.splits()]

    def _generate_tables(self, split: str) -> Iterator[tuple[int, Any]]:
        return enumerate(self._rows.tables(split))

    def _generate_examples(self, split: str) -> Iterator[tuple[int, dict[str, Any]]]:
        return enumerate(row for table in self._rows.tables(split) for row in table.to_pylist())

    def _download_and_prepare(self, *args: Any, **kwargs: Any) -> None:
        with self._rows.prepared(self._cache_dir_root if Path(self._cache_dir_root).is_dir() else None):
            super()._download_and_prepare(*args, **kwargs)

    def _prepare_split_single(self, gen_kwargs: Any, fpath: str, file_format: str, **rest: Any) -> Any:
        # Whole tables go to the cache as they are; encoding them again row by row takes far longer.
        write = datasets.ArrowBasedBuilder._prepare_split_single
        return write(self, gen_kwargs, fpath, file_format, rest["max_shard_size"], rest["job_id"])


def load(
    source: str | Path | None = None,
    config: str | None = None,
    split: str | None = None,
    revision: str | None = None,
    **settings: Any,
) -> datasets.Dataset | datasets.DatasetDict:
    """Load a config from a built folder or repo, or build it from upstream (no source) or from rated rows.

    `settings` are those of `UltraFeedback`, and apply only when the config is built.
    """
    built = None if source is None or source in upstream.REVISIONS else built_files(str(source), revision)
    if built is None:
        if source is not None:
            kind = "raw" if config in (None, names.RAW, names.BINARIZED) else "scored"
            settings[kind] = f"{source}@{revision}" if revision else source
        elif revision:
            raise UserError("a revision needs a source")
        builder = UltraFeedback(config, **settings)
        builder.download_and_prepare()
        return builder.as_dataset(split=split)

    if settings:
        raise UserError(f"{source} is already built, so {', '.join(settings)} cannot apply")
    if (config := config or next(iter(built))) not in built:
        raise UserError(f"{source} has no config {config!r}; it has {', '.join(built)}")
    if split is not None and split not in built[config]:
        raise UserError(f"{config} has no split {split!r}; it has {', '.join(built[config])}")
    loaded = {
        name: datasets.Dataset.from_parquet([str(file.path()) for file in files], split=name)
        for name, files in built[config].items()
        if split in (None, name)
    }
    return loaded[split] if split else datasets.DatasetDict(loaded)
