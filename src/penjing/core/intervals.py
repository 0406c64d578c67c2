"""95% confidence intervals."""

import math

_Z = 1.96


def wilson_interval(hits: int, count: int) -> tuple[float, float]:
    """Of a share."""
    centre = (hits + _Z**2 / 2) / (count + _Z**2)
    reach = _Z * math.sqrt(hits * (count - hits) / max(count, 1) + _Z**2 / 4) / (count + _Z**2)
    return round(max(centre - reach, 0), 4), round(min(centre + reach, 1), 4)
