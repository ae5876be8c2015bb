"""A built dataset's files, from a folder or from one exact revision on the Hub."""

from pathlib import Path

from ..errors import UserError, hub_errors
from ..files.sources import CARD, File, card_configs
from .folder import MANIFEST, read_manifest


def built_files(source: str, revision: str | None) -> dict[str, dict[str, list[File]]] | None:
    """Files by config and split, the default config first, or None if `source` was not made by `build`."""
    folder = Path(source).expanduser()
    if folder.exists():
        if revision:
            raise UserError(f"{source} is on this machine, so it has no revision {revision}")
        root = str(folder)
    else:
        root, folder = source, _snapshot(source, revision)
        # Every file is then taken from the commit that the card came from.
        revision = folder.name
    if read_manifest(folder / MANIFEST) is None:
        return None
    return {
        config: {split: [File(root, name, revision) for name in names] for split, names in splits.items()}
        for config, splits in card_configs(folder / CARD).items()
    }


def _snapshot(repo: str, revision: str | None) -> Path:
    """Offline this gives the revision from the cache or fails; `load_dataset` would serve any other."""
    from huggingface_hub import snapshot_download

    with hub_errors(f"{repo}@{revision}" if revision else repo):
        found = snapshot_download(repo, repo_type="dataset", revision=revision, allow_patterns=[CARD, MANIFEST])
    return Path(found)
