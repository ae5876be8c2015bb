"""Candidates to rated rows."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ..models.requests import Failure, Request
from ..models.runner import Backend, Runner
from ..records import Response, Row, Rows, has_text
from ..settings import Judge
from .forms import Forms
from .notes import made_by, rated_by
from .questions import Questions
from .rubrics import Rubrics


def judge(rows: Rows, settings: Judge, runner: Runner) -> Rows:
    """Ask for every rating now, and return the rows as they will read from the cache."""
    rubrics = Rubrics(settings.rubrics_file)
    backend = runner.backend(settings.model)
    method = (Forms if settings.model.base_url else Questions)(rubrics, settings.ratings_only, settings.max_tokens)
    results = partial(runner.result, backend)
    note = made_by([backend], ratings_only=settings.ratings_only, rubrics=rubrics.description)

    def requests(number: int) -> Iterator[tuple[Backend, Request]]:
        for row in rows():
            for response in row.responses:
                if has_text(response.text):
                    for request in method.rounds[number](row, response, results).values():
                        yield backend, request

    def rate(row: Row, response: Response) -> Response:
        verdict = method.verdict(row, response, results) if has_text(response.text) else None
        if verdict is None or isinstance(verdict, Failure):
            # An earlier judge's rating must not pass for this one's.
            reason = verdict.reason if verdict else response.error or "the response is empty"
            return replace(
                response, error=reason, annotations=None, critique=None, fine_grained_score=None, overall_score=None
            )
        return verdict.apply(response)

    def rated() -> Iterator[Row]:
        for row in rows():
            responses = [rate(row, response) for response in row.responses]
            yield replace(row, responses=responses, provenance=rated_by(row, "judge", note))

    for number, title in enumerate(("Rating", "Explaining")[: len(method.rounds)]):
        runner.fetch(title, partial(requests, number))
    return rated
