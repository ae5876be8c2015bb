"""`build` (raw and binarized) beside load_dataset, filter, map and to_parquet (binarized alone)."""

import sys
import tempfile
from pathlib import Path


def with_datasets(source, out, workers):
    """H4's approach."""
    import hashlib
    import random

    import datasets

    def pair(row):
        best = max(row["completions"], key=lambda c: c["overall_score"])
        other = random.choice([c for c in row["completions"] if c is not best])
        asked = {"content": row["instruction"], "role": "user"}
        chosen, rejected = ([asked, {"content": c["response"], "role": "assistant"}] for c in (best, other))
        return {
            "prompt": row["instruction"],
            "prompt_id": hashlib.sha256(row["instruction"].encode()).hexdigest(),
            "chosen": chosen,
            "rejected": rejected,
            "messages": chosen,
            "score_chosen": best["overall_score"],
            "score_rejected": other["overall_score"],
        }

    datasets.disable_progress_bars()
    workers = int(workers) if workers != "1" else None
    rows = datasets.load_dataset("json", data_files=source, split="train")
    rows = rows.filter(lambda row: row["source"] != "truthful_qa" and len(row["completions"]) > 1, num_proc=workers)
    sides = rows.map(pair, remove_columns=rows.column_names, num_proc=workers).train_test_split(0.03, seed=42)
    for side, prefs in sides.items():
        sft = prefs if side == "train" else prefs.select(range(len(prefs) // 2))
        gen = sft.map(lambda row: {"messages": row["messages"][:-1]}, num_proc=workers)
        for name, split in {"prefs": prefs, "sft": sft, "gen": gen}.items():
            split.to_parquet(f"{out}/{side}_{name}.parquet")


def main():
    from data import parser, write_raw
    from process import measure

    options = parser(__doc__)
    options.add_argument("--rows", type=int, default=63_967)
    args = options.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        source = write_raw(args.pairs, args.rows, Path(scratch, "raw.jsonl"))
        print(f"{args.rows:,} rows, {source.stat().st_size / 1e9:.2f} GB")
        ours, memory = measure("create_dataset.py", "build", "--raw", source, "--out", f"{scratch}/ours")
        print(f"build: {ours:.1f} s in {memory:.0f} MB")
        for workers in (1, 2):
            with tempfile.TemporaryDirectory() as out:
                theirs, _ = measure(__file__, "--peer", source, out, workers, HF_DATASETS_CACHE=out)
            print(f"datasets with {workers} worker(s): {theirs:.1f} s, {theirs / ours:.2f}x")


if __name__ == "__main__":
    with_datasets(*sys.argv[2:]) if sys.argv[1:2] == ["--peer"] else main()
