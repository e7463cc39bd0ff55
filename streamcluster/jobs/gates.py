"""Limits that hold a run back."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field

from streamcluster.table_options import Settings

Share = Annotated[float, Field(ge=0, le=1)]
Summary = dict[str, Any]
_MOST_NAMED = 40  # segments that fail one gate; the rest are counted


class Gates(Settings):
    max_row_drop: Share | None = Field(
        default=None, description="The share by which the row count may fall since the current run."
    )
    min_segment_share: Share | None = Field(
        default=None, description="The least share of the rows that a segment may hold."
    )
    max_drift: Annotated[float, Field(ge=0)] | None = Field(
        default=None,
        description="How far a segment's mean may move, in its own standard deviations.",
    )
    max_noise_share: Share | None = Field(
        default=None, description="The greatest share of the rows that may be noise."
    )
    max_splits: Annotated[int, Field(ge=0)] | None = Field(
        default=None, description="How many segments may have come to hold two distinct groups."
    )

    def failures(self, run: Summary, last: Summary | None) -> Iterator[str]:
        drop = 1 - run["n_rows"] / last["n_rows"] if last else 0
        if self.max_row_drop is not None and drop > self.max_row_drop + 1e-12:
            yield f"the row count fell by {drop:.1%}, above max_row_drop {self.max_row_drop:g}"
        yield from _first_few(
            [
                f"segment {item['segment']} holds {item['share']:.2%} of the rows, below "
                f"min_segment_share {self.min_segment_share:g}"
                for item in run["segments"]
                if item["share"] < (self.min_segment_share or 0)
            ]
        )
        if self.max_noise_share is not None and run["noise_share"] > self.max_noise_share:
            yield (
                f"{run['noise_share']:.2%} of the rows are noise, above max_noise_share "
                f"{self.max_noise_share:g}"
            )
        if self.max_drift is not None:
            yield from _drifts(self.max_drift, run, last)
        if self.max_splits is not None:
            yield from _splits(self.max_splits, run)


def _splits(limit: int, run: Summary) -> Iterator[str]:
    from streamcluster.jobs.splits import in_words  # a config is read without NumPy

    split = [item for item in run["segments"] if item["split"]]
    if len(split) > limit:
        yield from _first_few([f"{in_words(item)}, beyond max_splits {limit}" for item in split])
    if not run["watches_splits"]:
        yield "its model keeps no record of the segments' tails, so max_splits cannot be checked"


def _first_few(failures: list[str]) -> list[str]:
    more = len(failures) - _MOST_NAMED
    return failures if more <= 0 else [*failures[:_MOST_NAMED], f"likewise {more:,} more"]


def _drifts(limit: float, run: Summary, last: Summary | None) -> Iterator[str]:
    yield from _first_few(
        [
            f"segment {item['segment']} drifted {item['drift']:.2f} deviations, above "
            f"max_drift {limit:g}"
            for item in run["segments"]
            if (item["drift"] or 0) > limit
        ]
    )
    if run["retired"] and any(item["new"] for item in run["segments"]):
        gone = run["retired"][0]
        yield f"segment {gone} was replaced by a new one, which is beyond any max_drift"
    if last and run["mode"] == "retrain" and run["earlier_run"] is None:
        yield "its input is unlike the current run's, which is beyond any max_drift"
    for name in run.get("lost_columns", []):
        yield f"column {name!r} is gone or unlike it was, so max_drift cannot be checked"
