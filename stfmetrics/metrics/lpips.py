"""Learned perceptual similarity."""

from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from stfmetrics._extras import require_extra
from stfmetrics.core import options as check
from stfmetrics.measure.statistic import Shape
from stfmetrics.metrics.frame_score import FrameScore, FrameValues
from stfmetrics.metrics.network import Network

# The shortest side of which each network's last layer still has a cell.
_LEAST_SIDE = {"alex": 31, "vgg": 16, "squeeze": 17}


@cache
def _pretrained(name: str) -> Network:
    try:
        from torchmetrics.image.lpip import LearnedPerceptualImagePatchSimilarity

        # Layers draw first weights, which must not move the user's random stream.
        with torch.random.fork_rng([]):
            return Network(LearnedPerceptualImagePatchSimilarity(net_type=name).net)  # type: ignore[arg-type]
    except (OSError, RuntimeError) as error:
        raise ValueError(
            f"LPIPS could not load the network {name!r} through torchvision: {error}. Check that torchvision suits "
            f"your torch. It downloads the weights once, into {torch.hub.get_dir()}: offline, copy that folder from "
            "another machine, or pass a module as `net`."
        ) from error


@dataclass(frozen=True)
class Perceptual:
    """Hands frames to a network as it was trained to take them: three channels, from -1 to 1."""

    net: str | Network
    data_range: float

    @property
    def network(self) -> Network:
        return _pretrained(self.net) if isinstance(self.net, str) else self.net

    def __call__(self, preds: Tensor, target: Tensor) -> Tensor:
        if preds.shape[1] not in (1, 3):
            raise ValueError(
                f"LPIPS takes 1 or 3 channels, and the data has {preds.shape[1]}. Pass `per_channel=True` to score "
                "each as a grey image, or correct `layout=`."
            )
        # The pretrained networks are quicker with channels last, which a user's own may not accept.
        order = torch.channels_last if isinstance(self.net, str) else torch.contiguous_format
        images = (2 * (values / self.data_range) - 1 for values in (preds.clamp(0, self.data_range), target))
        distances = self.network(*(values.expand(-1, 3, -1, -1).contiguous(memory_format=order) for values in images))
        return distances.reshape(-1) if distances.numel() == len(preds) else distances


class PerceptualValues(FrameValues, name="perceptual_values"):
    function: Perceptual

    def check(self, shape: Shape) -> None:
        if isinstance(name := self.function.net, str):
            if min(shape.height, shape.width) < _LEAST_SIDE[name]:
                raise ValueError(
                    f"The frames are {shape.height} x {shape.width}, and `net={name!r}` needs sides of at least "
                    f"{_LEAST_SIDE[name]}. Enlarge them, or correct `layout=`."
                )
            # Loaded later, its weights would be taken for the memory that a frame needs.
            _pretrained(name)


class LPIPS(FrameScore):
    """Learned perceptual image patch similarity: the distance between a network's features of p and of t, averaged
    over frames. From 0 up; 0 is perfect.

    One channel is repeated to three, and the forecast is clipped to the range, as in OpenSTL.

    Args:
        net: "alex", "vgg" or "squeeze", which need the `lpips` extra, and download their weights at the first update.
            Or a module, for use offline, that maps two (N, 3, H, W) batches from -1 to 1 to N distances.
        data_range: The data runs from 0 to this.
        fill: As for `FrameScore`.

    Source: torchmetrics.
    """

    perfect = 0.0
    higher_is_better = False

    def __init__(self, *, net: str | torch.nn.Module = "alex", data_range: float = 1.0, **options: Any) -> None:
        # The weights wait for an update, so that opening a saved result downloads nothing.
        if not isinstance(net, torch.nn.Module) and check.choice(net, "net", _LEAST_SIDE):
            with require_extra("lpips"):
                if find_spec("torchvision") is None:
                    raise ModuleNotFoundError(name="torchvision")
        span = check.number(data_range, "data_range", above=0)
        function = Perceptual(net if isinstance(net, str) else Network(net), span)
        super().__init__(function, **{"higher_is_better": False, "perfect": 0.0, **options}, expected_range=span)

    def statistic_for(self, function: Any) -> FrameValues:
        return PerceptualValues(function, self.fill)
