"""Questions to which the standard's text allows two answers, and which answer is in force."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Question:
    """A tool is taken to answer it in one way throughout a model."""

    topic: str
    first: str
    """The answer that holds unless a subject shows the other."""
    second: str
    traces: bool = False
    """Two models that are proved equal by the first answer are equal by the second too."""


@dataclass
class Answers:
    second: Collection[Question] = ()
    """The questions that get their second answer."""
    asked: dict[Question, None] = field(default_factory=dict)


_current: ContextVar[Answers | None] = ContextVar("answers", default=None)


@contextmanager
def answering(second: Collection[Question] = ()) -> Iterator[Answers]:
    """Every walk in this block takes these second answers, and notes what it asks."""
    answers = Answers(second)
    token = _current.set(answers)
    try:
        yield answers
    finally:
        _current.reset(token)


def ask(question: Question) -> bool:
    answers = _current.get()
    if answers is None:
        return False
    answers.asked[question] = None
    return question in answers.second
