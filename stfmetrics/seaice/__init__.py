"""Sea-ice scores, for concentration from 0 to 1."""

from stfmetrics.seaice.area import (
    BaseIceAreaMetric,
    IceEdgeErrorComponents,
    IceNetAccuracyPerForecastDay,
    IntegratedIceEdgeErrorPerForecastDay,
    MeanIceAreaMetric,
    SeaIceAreaError,
    SeaIceExtentErrorPerForecastDay,
    SpatialProbabilityScore,
)
from stfmetrics.seaice.continuous import (
    CentroidErrorPerForecastDay,
    MAEPerForecastDay,
    RMSEPerForecastDay,
    SpatialMeanGroundTruthPerForecastDay,
    SpatialMeanPredictionPerForecastDay,
    SSIMPerForecastDay,
)
from stfmetrics.seaice.distance import IceEdgeDistance
from stfmetrics.seaice.edge import DistanceAveragedIceEdgeErrorPerForecastDay, FractionalSkillScorePerForecastDay

__all__ = [
    "BaseIceAreaMetric",
    "CentroidErrorPerForecastDay",
    "DistanceAveragedIceEdgeErrorPerForecastDay",
    "FractionalSkillScorePerForecastDay",
    "IceEdgeDistance",
    "IceEdgeErrorComponents",
    "IceNetAccuracyPerForecastDay",
    "IntegratedIceEdgeErrorPerForecastDay",
    "MAEPerForecastDay",
    "MeanIceAreaMetric",
    "RMSEPerForecastDay",
    "SSIMPerForecastDay",
    "SeaIceAreaError",
    "SeaIceExtentErrorPerForecastDay",
    "SpatialMeanGroundTruthPerForecastDay",
    "SpatialMeanPredictionPerForecastDay",
    "SpatialProbabilityScore",
]
