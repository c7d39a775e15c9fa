"""When the Trainer moves its scheduler on."""

from nnlite.optim.lr_scheduler import LRScheduler, OneCycleLR, ReduceLROnPlateau


class Schedule:
    """A scheduler, or none, and the unit that it counts."""

    def __init__(
        self, scheduler: LRScheduler | None, unit: str | None, optimizer: object, mode: str
    ) -> None:
        if unit not in (None, "epoch", "step", "sample"):
            raise ValueError(
                f"Trainer: got schedule_by={unit!r}, expected 'epoch', 'step' or 'sample'"
            )
        if scheduler is not None and scheduler.optimizer is not optimizer:
            raise ValueError("Trainer: got a scheduler of another optimizer, expected this one's")
        if isinstance(scheduler, ReduceLROnPlateau):
            if unit is not None:
                raise ValueError(
                    f"Trainer: got schedule_by={unit!r}, but ReduceLROnPlateau follows the monitor"
                )
            if scheduler.mode != mode:
                raise ValueError(
                    f"Trainer: got ReduceLROnPlateau with mode={scheduler.mode!r}, "
                    f"expected {mode!r}, as for the monitored figure"
                )
            unit = "check"
        self._scheduler = scheduler
        self._unit = unit or ("step" if isinstance(scheduler, OneCycleLR) else "epoch")

    def after_step(self, samples: int) -> None:
        if self._scheduler is not None and self._unit == "step":
            self._scheduler.step()
        elif self._scheduler is not None and self._unit == "sample":
            self._scheduler.advance(samples)

    def after_epoch(self) -> None:
        if self._scheduler is not None and self._unit == "epoch":
            self._scheduler.step()

    def restart_plateau(self, best: float) -> None:
        """One figure's plateau says nothing of another's."""
        if isinstance(self._scheduler, ReduceLROnPlateau):
            self._scheduler.best, self._scheduler.num_bad_epochs = best, 0

    def after_check(self, value: float) -> None:
        if isinstance(self._scheduler, ReduceLROnPlateau):
            self._scheduler.step(value)
