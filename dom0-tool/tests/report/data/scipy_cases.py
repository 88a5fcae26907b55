"""Prints scipy_cases.json: random inputs, and what SciPy makes of them."""

import itertools
import json
import math

import numpy as np
import scipy
from scipy import stats

MARGIN = 1.02
random = np.random.default_rng(2018)


def boots(count: int, centre: float, spread: float) -> list[list[float]]:
    """Three repeats in each boot."""
    means = random.normal(math.log(centre), spread, (count, 1))
    return np.exp(means + random.normal(0, spread / 2, (count, 3))).round(5).tolist()


def comparison(
    counts: tuple[int, int], slowdown: float, spreads: tuple[float, float]
) -> dict[str, object]:
    baseline = boots(counts[0], 100, spreads[0])
    variant = boots(counts[1], 100 * slowdown, spreads[1])
    a, b = (np.log(side).mean(axis=1) for side in (baseline, variant))
    difference = b.mean() - a.mean()
    error = math.hypot(stats.sem(a), stats.sem(b))
    if len(a) == len(b):
        terms = (stats.sem(side) ** 4 / (len(side) - 1) for side in (a, b))
        freedom = error**4 / sum(terms)
        p = stats.ttest_ind(
            b - math.log(MARGIN), a, equal_var=False, alternative="greater"
        ).pvalue
    else:
        freedom = min(counts) - 1
        p = stats.t.sf(math.log(1 / MARGIN) + difference, freedom, scale=error)
    interval = np.exp(stats.t.interval(0.95, freedom, difference, error))
    return {
        "baseline": baseline,
        "variant": variant,
        "interval": interval.tolist(),
        "p": p,
    }


def paired(rounds: int, drift: float) -> dict[str, object]:
    """One value a boot. Both boots of a round share its level."""
    levels = random.normal(math.log(100), drift, rounds)
    baseline, variant = (
        np.exp(levels + random.normal(shift, 0.01, rounds)).round(5)
        for shift in (0, 0.03)
    )
    a, b = np.log(baseline), np.log(variant)
    return {
        "baseline": baseline.tolist(),
        "variant": variant.tolist(),
        "interval": np.exp(stats.ttest_rel(b, a).confidence_interval()).tolist(),
        "p": stats.ttest_rel(b - math.log(MARGIN), a, alternative="greater").pvalue,
    }


def correlation(count: int, ties: bool) -> dict[str, object]:
    x = random.integers(1, 5 if ties else 10**6, count).astype(float)
    y = (x / x.max() + random.uniform(1, 2, count)).round(1 if ties else 6)
    rho = stats.spearmanr(x, y).statistic
    centred = stats.rankdata(y) - (count + 1) / 2
    test = stats.permutation_test(
        (stats.rankdata(x),),
        lambda ranks: abs(ranks @ centred),
        permutation_type="pairings",
        alternative="greater",
        n_resamples=math.inf if count <= 8 else 200_000,
        random_state=1,
    )
    others = [
        stats.spearmanr(np.delete(x, i), np.delete(y, i)).statistic
        for i in range(count)
    ]
    return {
        "x": x.tolist(),
        "y": y.tolist(),
        "spearman": rho,
        "p": test.pvalue,
        "others": [min(others), max(others)],
    }


def main() -> None:
    counts = [(2, 2), (3, 3), (5, 5), (12, 12), (2, 5), (7, 3)]
    shapes = [(1.0, (0.02, 0.02)), (1.05, (0.01, 0.04)), (4.0, (0.001, 0.1))]
    sizes = [(5, False), (6, False), (7, True), (8, False), (8, True), (14, False)]
    cases = {
        "comparisons": [
            comparison(count, *shape)
            for count, shape in itertools.product(counts, shapes)
        ],
        "correlations": [correlation(*size) for size in sizes],
        "paired": [paired(*case) for case in itertools.product((2, 5, 12), (0, 0.1))],
    }
    lists = (
        f'"{name}": [\n' + ",\n".join(map(json.dumps, rows)) + "\n]"
        for name, rows in cases.items()
    )
    print(f'{{"scipy": "{scipy.__version__}",\n' + ",\n".join(lists) + "}")


if __name__ == "__main__":
    main()
