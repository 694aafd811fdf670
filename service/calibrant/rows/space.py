"""What a model's scores mean."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Protocol, Self

from calibrant.errors import ConflictError, Option, quote, say
from calibrant.rows.checks.column_names import ClassNames
from calibrant.rows.tasks import Task, task_for

ScoreType = Literal["probability", "logit", "logprob", "raw"]


class Declared(Protocol):
    """What a call's options, an export or a stored model say about scores. None is no claim."""

    @property
    def score_type(self) -> ScoreType | None: ...
    @property
    def classes(self) -> Sequence[int | str] | None: ...
    @property
    def multilabel(self) -> bool | None: ...


@dataclass(frozen=True, slots=True)
class Space:
    score_type: ScoreType = "probability"
    """Of checked scores. Log-probabilities become probabilities as they are read."""
    classes: ClassNames = ()
    """Empty until the first scores show how many there are."""
    score_range: tuple[float, ...] | None = None
    score_columns: tuple[str, ...] | None = None
    """The names that the first fit's score columns had, in the order of the classes."""
    multilabel: bool = False
    later_columns: tuple[str, ...] | None = None
    """The same for the version in use, where they differ."""
    rising: bool = True
    """Whether a binary fit's probabilities rise with the score. Only raw scores may fall."""
    as_logs: bool = False
    """Whether callers send the logarithms of the probabilities."""

    @property
    def declared_type(self) -> ScoreType:
        return "logprob" if self.as_logs else self.score_type

    @property
    def task(self) -> Task:
        return task_for(len(self.classes), self.multilabel)

    @property
    def outcomes(self) -> ClassNames:
        """What one label can be."""
        return self.task.outcomes(self.classes)

    @classmethod
    def of(cls, declared: Declared) -> Self:
        as_logs = declared.score_type == "logprob"
        return cls(
            "probability" if as_logs else declared.score_type or "probability",
            tuple(declared.classes or ()),
            tuple(getattr(declared, "score_range", None) or ()) or None,
            tuple(getattr(declared, "score_columns", None) or ()) or None,
            bool(declared.multilabel),
            as_logs=as_logs,
        )

    @classmethod
    def resolve(cls, options: Declared, known: Self | None) -> Self:
        """Return a call's space: the ``known`` model's, or else the one its options declare.

        Options may repeat what the model has fixed, but not contradict it.

        A fit may also set a score range. Otherwise it keeps the model's.
        """
        if known is None:
            return cls.of(options)
        known.confirm(options)
        bounds = vars(options).get("score_range")
        return replace(known, score_range=tuple(bounds)) if bounds else known

    def confirm(self, declared: Declared) -> None:
        """Raise a ConflictError if ``declared`` contradicts this space."""
        if declared.multilabel not in (None, self.multilabel):
            raise _mismatch("multilabel", declared.multilabel, self.multilabel)
        if declared.score_type not in (None, self.declared_type):
            raise _mismatch("score_type", declared.score_type, self.declared_type)
        classes = declared.classes
        if classes is not None and list(map(str, classes)) != list(map(str, self.classes)):
            detail = (
                f" is {quote(classes)}, but the model's first fit fixed them, in order, as "
                f"{quote(list(self.classes))}. Other classes need a new model ID."
            )
            raise ConflictError(say(Option("classes"), detail), "classes_mismatch")


def _mismatch(name: str, given: object, fixed: object) -> ConflictError:
    detail = (
        f" is {quote(given)}, but the model's first fit fixed it as {quote(fixed)}. Other scores "
        "need a new model ID."
    )
    return ConflictError(say(Option(name), detail), f"{name}_mismatch")


YES_OR_NO = Space(classes=(0, 1))
