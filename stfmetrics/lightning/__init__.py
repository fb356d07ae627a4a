"""Scoring inside a Lightning run."""

from stfmetrics._extras import require_extra

with require_extra("lightning"):
    from stfmetrics.lightning.callback import ScoreCallback

__all__ = ["ScoreCallback"]
