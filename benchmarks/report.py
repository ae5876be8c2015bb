"""`report` on raw rows, on the dataset folder that is built from them, and on its pairs alone."""

import tempfile
from pathlib import Path

from data import parser, write_raw
from process import measure


def main():
    options = parser(__doc__)
    options.add_argument("--rows", type=int, default=63_967)
    args = options.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        raw, folder, page = (Path(scratch, name) for name in ("raw.jsonl", "dataset", "report.html"))
        write_raw(args.pairs, args.rows, raw)
        print(f"{args.rows:,} rows, {raw.stat().st_size / 1e9:.2f} GB")
        measure("create_dataset.py", "build", "--raw", raw, "--out", folder)
        for name, source in {"raw rows": raw, "folder": folder, "pairs": f"{folder}:binarized:train_prefs"}.items():
            seconds, memory = measure("create_dataset.py", "report", source, "--out", page)
            print(f"{name}: {seconds:.1f} s in {memory:.0f} MB; the page is {page.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
