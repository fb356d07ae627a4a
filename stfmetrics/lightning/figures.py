"""Plots of an epoch's results, for the loggers that take images."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.loggers import CometLogger, MLFlowLogger, TensorBoardLogger
from lightning.pytorch.loggers.logger import DummyLogger

import stfmetrics
from stfmetrics.results.result import Result

Sender = Callable[[str, Any, int], object]
"""Takes a name, a matplotlib figure and the step."""


def figure_senders(trainer: Trainer) -> list[Sender]:
    return [sender for sender in map(_sender, trainer.loggers) if sender is not None]


def _sender(logger: Any) -> Sender | None:
    if isinstance(logger, TensorBoardLogger):
        return lambda name, figure, step: logger.experiment.add_figure(name, figure, step, close=False)
    if isinstance(logger, CometLogger):
        return lambda name, figure, step: logger.experiment.log_figure(figure_name=name, figure=figure, step=step)
    if isinstance(logger, MLFlowLogger):
        return lambda name, figure, step: logger.experiment.log_figure(logger.run_id, figure, _file_name(name, step))
    if hasattr(logger, "log_image") and not isinstance(logger, DummyLogger):
        # Weights & Biases, and loggers modelled on it. Its own `step` counts calls, so the trainer's is left out.
        return lambda name, figure, _: logger.log_image(key=name, images=[figure])
    return None


def _file_name(name: str, step: int) -> str:
    return re.sub(r"[^\w/-]", "_", name).strip("/") + f"/step_{step:08}.png"


def log_figures(results: Mapping[str, Result], prefix: str, suffix: str, trainer: Trainer) -> None:
    """A figure for each score, with all the forecasts in it."""
    senders, step = figure_senders(trainer), trainer.fit_loop.epoch_loop._batches_that_stepped
    for key in next(iter(results.values())).scores if senders else ():
        figure = stfmetrics.plot(results, key)
        for send in senders:
            send(f"{prefix}{key}/figure{suffix}", figure, step)
