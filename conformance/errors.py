"""Errors that end a command with a message instead of a traceback."""

from collections.abc import Iterable


class ConformanceError(Exception):
    exit_status = 3


class BadInput(ConformanceError):
    """Something wrong in what the user gave us. Holds every problem found, not just the first."""

    exit_status = 2

    def __init__(self, problems: str | Iterable[str]) -> None:
        self.problems = [problems] if isinstance(problems, str) else list(problems)
        super().__init__("\n".join(self.problems))


class NoUsableDevice(ConformanceError):
    """The backend cannot start, or is not the stack that was asked for."""
