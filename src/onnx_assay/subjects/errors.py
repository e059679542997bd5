"""The ways in which a subject gives no result. Each becomes a verdict, and not an error."""

from typing import Literal, TypeAlias

Symptom: TypeAlias = Literal["error", "crash", "hang"]


class SubjectFailure(Exception):
    """The subject raised an error, returned nonsense, died or ran out of time."""

    def __init__(self, symptom: Symptom, message: str) -> None:
        super().__init__(symptom, message)
        self.symptom, self.message = symptom, message

    def __str__(self) -> str:
        return self.message


class SubjectUnsupported(Exception):
    """The subject says that it lacks an operator, type or opset."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message
