"""Where a job's own passes save their progress, under all that shapes their results."""

from dataclasses import replace
from typing import Any, NamedTuple

from streamcluster.engine.rows import Rows
from streamcluster.fitting.fits import Fit
from streamcluster.fitting.saving import content_of
from streamcluster.jobs.exemplars import Nearest
from streamcluster.jobs.strata import Sample
from streamcluster.sources.sparse.rows import SparseRows
from streamcluster.storage.location import Location
from streamcluster.storage.runs import RunFolder
from streamcluster.storage.unfinished import Unfinished


class Saving(NamedTuple):
    folder: RunFolder
    request: str | None  # identifies the input and the settings; without it nothing is saved

    def sampling(self, rows: Rows, fit: Fit, earlier: Fit | None) -> Unfinished | None:
        if self.request is None:
            return None
        key = self._key(rows, fit), earlier and earlier.preparation.stored()
        kinds = Sample, SparseRows
        return Unfinished(self.folder.checkpoint, "sampling", key, kinds, lasting=True).load()

    def labelling(self, rows: Rows, fit: Fit, draft: Location, totals: type) -> Unfinished | None:
        if self.request is None:
            return None
        kinds = totals, Sample, Nearest, SparseRows
        return self.folder.labelling(draft, self._key(rows, fit), kinds)

    def _key(self, rows: Rows, fit: Fit) -> Any:
        source, settings = rows.origin, replace(fit.settings, memory_limit=None)
        fitted = content_of(replace(fit, settings=settings, n_passes=0))
        # A table's files of assignments are named after its chunks.
        return self.request, source.stamp(), source.bounds, source.part_rows, fitted
