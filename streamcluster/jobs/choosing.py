"""`n_clusters: auto`."""

import logging
from typing import Any

from streamcluster.engine.rows import Rows
from streamcluster.estimators.selection import Chooser
from streamcluster.parameters import USUAL_KS
from streamcluster.storage.location import Location

log = logging.getLogger(__name__)
_CLEARLY_BETTER = 1.05  # in variance ratio


def settle_k(model: Any, rows: Rows, earlier: Any, checkpoint: Location) -> dict[str, Any] | None:
    """Give the model a number of clusters: the earlier run's, unless another is clearly better."""
    if model.n_clusters != "auto" or hasattr(model, "affinity"):  # which has its eigengap
        return None
    before = len(earlier.cluster_sizes_) if earlier else 0
    ks = range(USUAL_KS.start, max(3, min(max(USUAL_KS.stop, before + 6), rows.n_rows // 4)))
    chooser = Chooser(ks=list(ks)[-200:], random_state=model.random_state, checkpoint=checkpoint)
    choice = chooser.fit_rows(rows).choice_
    ratios, k = choice.table.set_index("k")["variance_ratio"], choice.best_k
    if (
        before in ratios
        and k != before
        and (ratios[k] < _CLEARLY_BETTER * ratios[before] or not choice.has_structure)
    ):
        log.info("Keeping k=%s: k=%s is not clearly better.", before, k)
        k = before
    model.set_params(n_clusters=k)
    return {**choice.as_dict(), "kept_earlier_k": k != choice.best_k}
