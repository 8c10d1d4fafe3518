"""A labelled data set, and what was wrong with it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self, override

from flawline.core.errors import FlawlineError
from flawline.core.sample import Sample


@dataclass(frozen=True, slots=True)
class Problem:
    """Something a user should hear about; `kind` is a short fixed name for programs."""

    kind: str
    subject: str
    message: str

    @classmethod
    def of(cls, kind: str, error: FlawlineError) -> Self:
        """Return an error as a problem, so that reading can go on."""
        return cls(kind, error.subject, f"{error.cause}. {error.remedy}")

    @override
    def __str__(self) -> str:
        return f"{self.subject}: {self.message}."


def problem_lines(problems: Sequence[Problem], per_kind: int = 5) -> Iterator[str]:
    """Yield the first `per_kind` problems of each kind in words, and how many more there are."""
    by_kind = defaultdict(list)
    for problem in problems:
        by_kind[problem.kind].append(problem)
    for kind, alike in by_kind.items():
        yield from map(str, alike[:per_kind])
        if len(alike) > per_kind:
            yield f"... and {len(alike) - per_kind} more ({kind}); `flawline check --json` lists them all."


@dataclass(frozen=True)
class Dataset:
    """The samples read from `source`, the name of their label `format`, and what was wrong with them."""

    source: Path
    format: str
    samples: list[Sample]
    problems: list[Problem] = field(default_factory=list)
