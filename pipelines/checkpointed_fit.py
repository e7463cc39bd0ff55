"""Fit k-means with checkpoints. Stop it at any moment and run it again: it carries on.

python pipelines/checkpointed_fit.py events.zarr 64 work/
"""

import sys

from streamcluster import KMeans


def show(step):
    print(f"iteration {step.iteration}: cost {step.cost:.6g}")


if __name__ == "__main__":
    store, k, folder = sys.argv[1:]
    model = KMeans(int(k), random_state=0, checkpoint=f"{folder}/checkpoint", callback=show)
    model.fit(store).save(f"{folder}/model.npz")
    print(f"{'Resumed' if model.resumed_ else 'Fitted'}; cluster sizes: {model.cluster_sizes_}")
