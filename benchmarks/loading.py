"""The builder, `load` and `export` on a file of raw rows, beside `load_dataset` on the same files."""

import argparse
import tempfile

from process import measure

from ultrafeedback_pipeline.commands.publish import FORMATS

DRAIN = "all(True for _ in {})"
CASES = {
    "import alone": "import datasets",
    "prepare raw": "load(RAW, 'raw')",
    "prepare raw: load_dataset": "load_dataset('json', data_files=RAW)",
    "prepare binarized": "load(RAW, 'binarized')",
    "prepare binarized, cached": "load(RAW, 'binarized')",
    "stream, first row": "next(iter(load(RAW, 'binarized', 'train_prefs', streaming=True)))",
    "stream train_prefs": DRAIN.format("load(RAW, 'binarized', 'train_prefs', streaming=True)"),
    "stream raw": DRAIN.format("load(RAW, 'raw', 'train', streaming=True)"),
    "stream raw: load_dataset": DRAIN.format("load_dataset('json', data_files=RAW, split='train', streaming=True)"),
    "built train_prefs": "load(BUILT, 'binarized', 'train_prefs')",
    "built train_prefs: load_dataset": "load_dataset(BUILT, 'binarized', split='train_prefs')",
}


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("raw", help="raw rows as JSON Lines; data.write_raw makes them")
    options.add_argument("--only", default="", help="run the cases whose name has this in it")
    args = options.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        built = f"{scratch}/built"
        start = f"from datasets import load_dataset; from ultrafeedback import load; RAW, BUILT = {args.raw, built}; "
        commands = {name: ("-c", start + code) for name, code in CASES.items()}
        for name in FORMATS:
            commands[f"export {name}"] = ("create_dataset.py", "export", built, "--format", name, "--out", f"{built}2")
        measure("create_dataset.py", "build", "--raw", args.raw, "--out", built)
        for name, command in commands.items():
            if args.only in name:
                seconds, memory = measure(*command, HF_DATASETS_CACHE=f"{scratch}/cache", HF_HUB_OFFLINE=1)
                print(f"{name:34}{seconds:6.1f} s{memory:6.0f} MB", flush=True)


if __name__ == "__main__":
    main()
