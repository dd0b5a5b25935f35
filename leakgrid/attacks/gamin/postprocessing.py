"""The filters on a generator's samples (section 3.3 of the paper), channel by channel."""

import torch
from torch import Tensor

from leakgrid.utils.images import blur

COMMON_SHARE = 0.9


def postprocess(samples: Tensor, frequency_threshold: float, sigma: float, edges: float) -> Tensor:
    """Filters (samples, channels, height, width). A stage whose setting is 0 is skipped."""
    if frequency_threshold:
        samples = _common_frequencies(samples, frequency_threshold)
    samples = blur(samples, sigma)
    if edges:
        samples = samples + edges * (samples - blur(samples, 1.0))
    return samples


def _common_frequencies(samples: Tensor, threshold: float) -> Tensor:
    """Keep a frequency that is present in nine samples of ten: above the threshold times the median one."""
    spectra = torch.fft.fft2(samples)
    strengths = spectra.abs()
    present = strengths >= threshold * strengths.flatten(-2).median(-1).values[..., None, None]
    return torch.fft.ifft2(spectra * (present.float().mean(0) >= COMMON_SHARE)).real
