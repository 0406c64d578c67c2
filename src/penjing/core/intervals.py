"""95% confidence intervals."""

from math import sqrt

_Z = 1.959964


def wilson_interval(hits: int, count: int) -> tuple[float, float]:
    """Of a share."""
    if not count:
        return 0.0, 1.0
    # SciPy has it too, but takes half a second to import, on every curation.
    share, spread = hits / count, _Z**2 / count
    centre, half = share + spread / 2, sqrt(share * (1 - share) * spread + spread**2 / 4)
    return round(max(centre - half, 0) / (1 + spread), 4), round((centre + half) / (1 + spread), 4)
