"""A recipe file as settings."""

import re
import tomllib
from pathlib import Path
from typing import Any

from .errors import UserError, utf8_errors
from .settings import Recipe, checked

BUNDLED = Path(__file__).with_name("recipes")
_PATHS = ("source", "candidates", "raw", "scored", "decontaminate", "principles_file", "rubrics_file")


def read_recipe(path: Path) -> Recipe:
    """`path` may also be the name of a bundled recipe."""
    if not path.is_file() and (bundled := BUNDLED / f"{path.stem}.toml").exists() and len(path.parts) == 1:
        path = bundled
    with utf8_errors(path):
        text = path.read_text("utf-8-sig")
    try:
        values = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        hint = "; write a Windows path in 'single quotes'" if "\\" in text else ""
        raise UserError(f"{path}: {error}{hint}") from None
    recipe = checked(Recipe, _spelled_out("", values, path.parent), str(path))

    has_rows = recipe.generate or recipe.candidates
    faults = {
        "it is empty": not values,
        "[[prompts]] and [generate] need each other": bool(recipe.prompts) != bool(recipe.generate),
        "give `candidates` or [generate], not both": recipe.generate and recipe.candidates,
        "[judge] and [score] need [generate] or `candidates`": (recipe.judge or recipe.score) and not has_rows,
        "`candidates` needs [judge] or [score]": recipe.candidates and not (recipe.judge or recipe.score),
        "build.raw would hide what [judge] makes": recipe.judge and recipe.build.raw,
        "build.scored would hide what [score] makes": recipe.score and recipe.build.scored,
    }
    if fault := next((fault for fault, found in faults.items() if found), None):
        raise UserError(f"{path}: {fault}")
    return recipe


def _spelled_out(key: str, value: Any, folder: Path) -> Any:
    """A model may be given by its name alone, and a path is relative to the recipe."""
    if isinstance(value, list):
        return [_spelled_out(key, entry, folder) for entry in value]
    if key in ("model", "models"):
        model = {"name": value} if isinstance(value, str) else value
        if isinstance(model, dict) and "name" in model and "base_url" not in model:
            return {**model, "name": _spelled_out("source", model["name"], folder)}
        return model
    if isinstance(value, dict) and key not in ("where", "columns"):
        return {name: _spelled_out(name, entry, folder) for name, entry in value.items()}
    if isinstance(value, str) and key in _PATHS:
        # A recipe saved on Windows has backslashes, and a path may be followed by `:CONFIG` or `#COLUMN`.
        near = folder / value.replace("\\", "/")
        return str(near) if near.exists() or near.with_name(re.split("[:#]", near.name)[0] or "_").exists() else value
    return value
