"""Runs models, in-process or behind a server. Never imports `datasets`."""
