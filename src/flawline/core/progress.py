"""How long work tells a person what it is doing."""

from typing import override


class Progress:
    """Says nothing. The command line passes one that prints."""

    def say(self, message: str) -> None:
        """Tell of something that the user should know."""

    def advance(self, stage: str, done: float) -> None:
        """Report the present stage, and the share of the whole job that is done."""


class MessageLog(Progress):
    """Keeps the messages."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    @override
    def say(self, message: str) -> None:
        self.messages.append(message)


SILENT = Progress()
