"""RainNet's scores of rain downscaling. PEM and PDEM are the paper's, and the components are this project's."""

from stfmetrics.rainnet.amount import CPMSE, MPPE
from stfmetrics.rainnet.combined import PDEM, PEM
from stfmetrics.rainnet.heavy import AMMD, CMD, HRRE, HRTS

__all__ = ["AMMD", "CMD", "CPMSE", "HRRE", "HRTS", "MPPE", "PDEM", "PEM"]
