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
        return cls(kind, error.subject, f"{error.cause}. {error.remedy}")

    @override
    def __str__(self) -> str:
        return f"{self.subject}: {self.message}."


def problem_lines(problems: Sequence[Problem], most: int = 5) -> Iterator[str]:
    """Yield the first few problems of each kind, and how many more there are."""
    by_kind = defaultdict(list)
    for problem in problems:
        by_kind[problem.kind].append(problem)
    for kind, alike in by_kind.items():
        yield from map(str, alike[:most])
        if len(alike) > most:
            yield f"... and {len(alike) - most} more ({kind}); `flawline check --json` lists them all."


@dataclass(frozen=True)
class Dataset:
    source: Path
    format: str
    samples: list[Sample]
    problems: list[Problem] = field(default_factory=list)
