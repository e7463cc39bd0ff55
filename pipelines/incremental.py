"""Update a mini-batch model from the partitions that it has not seen yet.

python pipelines/incremental.py events/ 8 models/

Each model is saved under the name of the last partition in it. One atomic write thus records both
the model and the progress, and a rerun never learns from a partition twice.
"""

import sys
from pathlib import Path

from streamcluster import MiniBatchKMeans, load_model

if __name__ == "__main__":
    events, k, models = Path(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3])
    saved = max(models.glob("*.npz"), default=None)
    model = load_model(saved) if saved else MiniBatchKMeans(k, half_life=5e6, random_state=0)
    for partition in sorted(events.glob("[!._]*")):  # names that sort by time, such as dates
        if saved is None or partition.name > saved.stem:
            model.partial_fit(partition).save(models / f"{partition.name}.npz")
            print(f"Learnt from {partition.name}")
