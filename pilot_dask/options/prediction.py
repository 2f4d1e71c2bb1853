"""The options of `predict`, and of `project` after it."""

from dataclasses import dataclass

from pilot_dask.errors import InputError
from pilot_dask.options.base import Options, option
from pilot_dask.options.study import TABLE


@dataclass(frozen=True, kw_only=True)
class PredictionOptions(Options):
    """Prediction"""

    target: str | None = option(None, "COL", "The class or number to predict.")
    time_key: str | None = option(None, "COL", "To predict survival: the time to the event, or to the last follow-up.")
    event_key: str | None = option(None, "COL", "1 where the event happened, 0 where the patient was censored.")
    folds: int = option(5, "N", "The patients are held out in this many folds.", least=2)
    repeats: int | None = option(
        None, "N", "Deal the folds N times. Default: 10, and fewer above 100 patients.", least=1
    )
    hold_out: str | None = option(
        None, "COL", "Instead, hold out each level of this column in turn: a site or a study."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        is_survival = self.time_key is not None and self.event_key is not None
        has_outcome = self.time_key is not None or self.event_key is not None
        if (self.target is None and not is_survival) or (self.target is not None and has_outcome):
            raise InputError("Say what to predict: either --target COL, or --time-key COL with --event-key COL.")
        if self.hold_out is not None and {"folds", "repeats"} & set(self.changed()):
            raise InputError("--hold-out makes the folds itself, so it goes without --folds and --repeats.")

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(name for name in (self.target, self.time_key, self.event_key, self.hold_out) if name is not None)

    def _idle(self) -> tuple[str, ...]:
        return () if self.hold_out is None else ("folds", "repeats")


@dataclass(frozen=True, kw_only=True)
class NewSampleOptions(Options):
    """New samples"""

    samples: str | None = option(
        None, "SHEET", "Their covariates. With the target among them, the predictions are scored.", accepts=TABLE
    )
