"""distilabel's UltraFeedback task on four aspects and overall: CANDIDATES URL CONCURRENCY."""

import json
import sys
from pathlib import Path

from distilabel.models import OpenAILLM
from distilabel.pipeline import Pipeline
from distilabel.steps import LoadDataFromDicts
from distilabel.steps.tasks import UltraFeedback

ASPECTS = ("helpfulness", "honesty", "instruction-following", "truthfulness", "overall-rating")

if __name__ == "__main__":
    source, url, concurrency = sys.argv[1:]
    rows = map(json.loads, Path(source).read_text().splitlines())
    data = [{"instruction": row["prompt"], "generations": row["responses"]} for row in rows]
    # The five steps run side by side, each with a batch in flight.
    batch = int(concurrency) // len(ASPECTS)
    with Pipeline(name="judge", cache_dir=Path(source).parent / "distilabel") as pipeline:
        LoadDataFromDicts(data=data, batch_size=batch) >> [
            UltraFeedback(aspect=aspect, llm=OpenAILLM(model="m", base_url=url, api_key="none"), input_batch_size=batch)
            for aspect in ASPECTS
        ]
    pipeline.run(use_cache=False)
