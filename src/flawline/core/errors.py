"""The one error a user's mistake raises."""

from typing import override


class FlawlineError(Exception):
    """Bad input, told as the file or value concerned, the cause and the remedy."""

    def __init__(self, subject: object, cause: str, remedy: str) -> None:
        super().__init__(str(subject), cause, remedy)
        self.subject, self.cause, self.remedy = str(subject), cause, remedy

    @override
    def __str__(self) -> str:
        return f"{self.subject}: {self.cause}. {self.remedy}."
