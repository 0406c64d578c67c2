"""95% confidence intervals."""


def wilson_interval(hits: int, count: int) -> tuple[float, float]:
    """Of a share."""
    if not count:
        return 0.0, 1.0
    from scipy.stats import binomtest

    low, high = binomtest(hits, count).proportion_ci(method="wilson")
    return round(float(low), 4), round(float(high), 4)
