"""The steps that call a model: generate, judge and score."""
