"""Rated rows to a dataset folder and beyond. Never imports torch."""
