"""datatrove's n-gram filter with 8-grams: ITEMS.json PROMPTS.json. Prints its seconds and its matches."""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from datatrove.data import Document
from datatrove.pipeline.decont import NGramsDecontConfig, NGramsDecontFilter
from datatrove.utils.text import ngrams, simplify_text

items, prompts = (json.loads(Path(name).read_text()) for name in sys.argv[1:])
with tempfile.TemporaryDirectory() as folder:
    config = NGramsDecontConfig(n_grams=8)
    check = NGramsDecontFilter(folder, config)
    # Its own indexer needs lighteval, so the index is written here, and is not timed.
    words = (check.tokenizer.word_tokenize(simplify_text(item, config.norm_config)) for item in items)
    hashes = {check.hash_func(" ".join(gram)) for found in words for gram in ngrams(found, 8)}
    np.array(list(hashes), config.hash_config.np_descr).tofile(f"{folder}/items.index.hashes")
    start = time.perf_counter()
    matches = sum(check.filter(Document(prompt, str(number))) is not True for number, prompt in enumerate(prompts))
    print(time.perf_counter() - start, matches)
