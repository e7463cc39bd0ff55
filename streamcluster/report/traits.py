"""One line of the profiles, and how people expect its values to be printed."""

import calendar
import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

_LAST_DAY = 2_932_896  # 9999-12-31, in days from 1970
_YEAR_NAME = re.compile(r"year|yr|born|birth|since|cohort|vintage|built|founded", re.IGNORECASE)
_RATE_NAME = re.compile(
    r"rate|ratio|share|freq|frac|prop|prob|pct|prc|percent|%|discount|margin|utili|churn|ctr"
    r"|conver|retention",
    re.IGNORECASE,
)
CYCLES = ("hour", "weekday", "month", "cycle")  # units in which no value is high or low


class Trait(NamedTuple):
    """A numeric column, or one value of a category."""

    column: str
    kind: str  # number, date or share
    means: np.ndarray  # by segment
    medians: np.ndarray | None
    overall: float
    lifts: np.ndarray  # how far each segment is from the whole, in deviations of the whole
    median: float = math.nan  # of the whole
    unit: str = "bare"  # of a number: see `unit_of` and `_PRINTED`. An array's are bare.
    place: int = 0  # of its column, among the values that exemplars keep
    level: str = ""  # of a share; empty for a gap
    levels: Sequence[str] = ()  # of its column, by the codes that exemplars keep
    totals: np.ndarray | None = None  # by segment, of a described column
    counts: np.ndarray | None = None  # of the values in those totals

    @property
    def name(self) -> str:
        return f"{self.column}={self.level or '(missing)'}" if self.kind == "share" else self.column

    @property
    def is_share(self) -> bool:
        """Whether its mean is a share of the rows, beside which a median says nothing."""
        return self.kind == "share" or (self.kind, self.unit) == ("number", "yes/no")

    def exactly(self, value: float) -> float | str | None:
        if math.isnan(value):
            return None
        if self.kind == "date":
            # The last microsecond of 9999, a usual "no end", rounds up to the next year in days.
            day = _LAST_DAY if 0 <= value - _LAST_DAY < 1.001 else np.floor(value)
            return str(np.datetime64(int(day), "D"))
        return float(f"{value:.12g}")

    def in_a_row(self, values: np.ndarray) -> str:
        """Its column's cell, from the values that an exemplar keeps."""
        value = values[self.place]
        if self.kind == "share":
            return (self.levels[int(value)] if value >= 0 else "(other)") or "(missing)"
        if math.isnan(value):
            return "(missing)"
        if self.is_share:
            return "yes" if value else "no"
        if self.kind == "number" and self.unit in ("amount", "scale") and 1 <= abs(value) < 1e15:
            return f"{value:,.2f}".removesuffix(".00")  # as it would be on a bill
        return self.briefly(value)

    def briefly(self, value: float) -> str:
        if math.isnan(value) or self.kind == "date":
            return str(self.exactly(value) or "")
        if self.is_share or self.unit == "rate":
            return percent(value)
        return _PRINTED.get(self.unit, amount)(value)


def amount(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e15 else f"{value + 0.0:.3g}"


def percent(share: float, finely: bool = False) -> str:
    """Only none is 0%, and only all is 100%."""
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    finely = finely or 0 < share < 0.0095 or 0.99 < share < 1
    return f"{share:.1%}" if finely else f"{share:.0%}"


def _clock(hours: float) -> str:
    return "{:02d}:{:02d}".format(*divmod(round(hours * 60) % (24 * 60), 60))


_PRINTED: dict[str, Callable[[float], str]] = {
    "year": "{:.0f}".format,
    "days ago": lambda days: f"{abs(days):,.0f} days {'ago' if days >= 0 else 'ahead'}",
    "degrees": "{:.2f}°".format,  # to about a kilometre
    "hour": _clock,
    "weekday": lambda day: calendar.day_name[(round(day) - 1) % 7],
    "month": lambda month: calendar.month_name[(round(month) - 1) % 12 + 1],
}


def unit_of(name: str, values: np.ndarray) -> str:
    """From a sample of a table's numbers: yes/no, rate, year, amount or scale.

    An amount counts up from zero, so that one can be a multiple of another. A scale does not.
    """
    values = values[~np.isnan(values)]
    if not len(values):
        return "scale"
    low, high = values.min(), values.max()
    if ((values == 0) | (values == 1)).all():
        return "yes/no"
    if _RATE_NAME.search(name) and high <= 2 and (np.abs(values) <= 1).mean() > 0.95:
        return "rate"  # a few may be above 100%
    if _YEAR_NAME.search(name):  # a few may be slips, or 0 for "unknown"
        if ((values >= 1500) & (values <= 2200)).mean() > 0.9:
            return "year"
    elif low >= 1880 and high <= 2100 and not (values % 1).any():
        return "year"
    return "amount" if (values < 0).mean() < 0.05 else "scale"  # a few refunds leave it an amount
