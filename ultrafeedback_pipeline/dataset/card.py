"""The dataset card, from the manifest alone."""

import math
import re
from pathlib import Path
from typing import Any

import jinja2
import yaml

from . import upstream
from .pairs import REASONS

_RULES = {
    "best-vs-lower": "the highest score against a seeded random response with a strictly lower one",
    "best-vs-worst": "the highest score against the lowest",
    "all": "every two responses with different scores; the sft and gen splits hold each prompt once",
    "h4": "the first highest score against a seeded random other response; ties and equal texts stay",
}
# Judges whose name states a size under 3B parameters.
_SMALL_JUDGE = re.compile(r"(?<![\d.])(\d+m|[0-2](\.\d+)?b)\b", re.IGNORECASE)
_BAR_WIDTH = 20


def render_card(manifest: dict[str, Any]) -> str:
    configs = {name: config["splits"] for name, config in manifest["configs"].items() if config["splits"]}
    header = {
        "license": manifest["settings"]["license"],
        "task_categories": ["text-generation"],
        "tags": ["ultrafeedback", "preference", "dpo", "reward-modeling"],
        "configs": config_entries(configs, default=next((n for n in configs if n != "raw"), "raw")),
    }
    judges = {
        model["name"]
        for source in manifest["inputs"].values()
        for run in source["stages"].get("judge", [])
        for model in run["models"]
    }
    environment = jinja2.Environment(trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined)
    environment.filters["n"] = "{:,}".format
    environment.filters["percent"] = "{:.0%}".format
    environment.filters["code"] = lambda text: "`" + re.sub(r"[`|\s]+", " ", str(text)) + "`"
    environment.filters["bar"] = _bar
    body = environment.from_string(Path(__file__).with_name("card.md.jinja").read_text("utf-8")).render(
        **manifest,
        rules=_RULES,
        reasons=REASONS,
        upstream=upstream,
        small_judges=sorted(filter(_SMALL_JUDGE.search, judges)),
        example=next(entry for entry in header["configs"] if entry.get("default")),
    )
    return with_header(header, body)


def _bar(share: float) -> str:
    """Bars are text: they cost a build nothing, and show wherever Markdown does."""
    full, eighths = divmod(math.ceil(share * _BAR_WIDTH * 8), 8)
    return "█" * full + " ▏▎▍▌▋▊▉"[eighths].strip()


def config_entries(configs: dict[str, dict[str, Any]], default: str) -> list[dict[str, Any]]:
    """Files are listed one by one: a pattern would also match shards that an older upload left behind."""
    return [
        {
            "config_name": name,
            **({"default": True} if name == default else {}),
            "data_files": [{"split": split, "path": list(held["files"])} for split, held in splits.items()],
        }
        for name, splits in configs.items()
    ]


def with_header(header: dict[str, Any], body: str) -> str:
    return f"---\n{yaml.safe_dump(header, sort_keys=False)}---\n\n{body.rstrip()}\n"
