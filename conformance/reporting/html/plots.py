"""Error against bound, binned so that a plot's size does not grow with the run."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from conformance.reporting.html.matrix import natural_order
from conformance.reporting.record import Status
from conformance.reporting.report import Report

#: Powers of ten of error/bound at the ends of the axis. What lies beyond is drawn at the end.
LOWEST, HIGHEST = -6, 2
ROWS_PER_DECADE = 4
#: The power of two at the right end of the axis of terms.
WIDEST = 24


@dataclass
class Plot:
    dtype: str
    #: Checks by power of two of the number of terms, row of error/bound, and status.
    bins: Counter[tuple[int, int, Status]] = field(default_factory=Counter)
    #: Exact checks that passed; they have no bound to be a fraction of.
    exact: int = 0
    largest_passing: float = 0.0

    @property
    def dots(self) -> list[tuple[int, int, Status, int, float]]:
        """Each bin with its count and its radius from 0 to 1; failures last, so that they lie on top."""
        scale = math.log(max(self.bins.values(), default=1) + 1)
        ordered = sorted(self.bins.items(), key=lambda item: -list(Status).index(item[0][2]))
        return [(*key, count, round(math.log(count + 1) / scale, 2)) for key, count in ordered]


def _row(error: float) -> int:
    """Row n holds errors up to 10^(n / ROWS_PER_DECADE), so no row straddles the bound."""
    clipped = min(max(error, 10.0 ** (LOWEST + 0.01)), 10.0**HIGHEST)
    return math.ceil(math.log10(clipped) * ROWS_PER_DECADE)


def error_plots(report: Report) -> list[Plot]:
    plots: dict[str, Plot] = {}
    for result in report.results:
        passing: dict[float, int] = defaultdict(int)
        dtype = str(result.parameters.get("dtype", "?"))
        plot = plots.setdefault(dtype, Plot(dtype))
        terms = result.parameters.get("terms") or result.parameters.get("k") or 1
        column = min(round(math.log2(terms)), WIDEST)
        for check in result.checks:
            if check.findings:
                if check.error is not None:
                    plot.bins[column, _row(max(check.error, check.aggregate or 0)), check.status] += 1
            elif check.evidence == "exact":
                plot.exact += 1
            elif check.evidence == "bounded":
                passing[max(check.error or 0, check.aggregate or 0)] += 1
        for error, count in passing.items():
            plot.bins[column, _row(error), Status.PASS] += count
        plot.largest_passing = max([plot.largest_passing, *passing])
    return [plots[dtype] for dtype in sorted(plots, key=natural_order) if plots[dtype].bins or plots[dtype].exact]
