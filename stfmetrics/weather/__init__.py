"""Scores and regions of global weather forecasts, as WeatherBench defines them."""

from stfmetrics.weather.activity import Activity
from stfmetrics.weather.boxes import REGIONS, regions
from stfmetrics.weather.seeps import SEEPS
from stfmetrics.weather.wind import WindVectorRMSE
from stfmetrics.weather.zonal import ZonalSpectrum

__all__ = ["REGIONS", "SEEPS", "Activity", "WindVectorRMSE", "ZonalSpectrum", "regions"]
