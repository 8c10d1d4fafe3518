"""The one error a user's mistake raises."""

from typing import override


class FlawlineError(Exception):
    """Bad input, told as the file or value concerned, the cause and the remedy.

    `load`, `teach`, `train` and `save` raise it. `inspect` does not: it returns an `error` verdict with this text.

    Attributes:
        subject: The file or value concerned, as text.
        cause: What is wrong with it.
        remedy: What the user can do.

    >>> error = FlawlineError("lot/3.png", "is empty", "Copy the image again")
    >>> print(error)
    lot/3.png: is empty. Copy the image again.
    >>> error.cause
    'is empty'
    """

    def __init__(self, subject: object, cause: str, remedy: str) -> None:
        super().__init__(str(subject), cause, remedy)
        self.subject = str(subject)
        self.cause = cause
        self.remedy = remedy

    @override
    def __str__(self) -> str:
        return f"{self.subject}: {self.cause}. {self.remedy}."
