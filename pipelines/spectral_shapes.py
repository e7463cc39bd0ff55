"""Find clusters of any shape in a store, and keep the model, the labels and the embedding.

python pipelines/spectral_shapes.py points.zarr 2 work/
"""

import sys

from streamcluster import SpectralClustering, ingest

if __name__ == "__main__":
    store, k, folder = sys.argv[1:]
    model = SpectralClustering(int(k), random_state=0, checkpoint=f"{folder}/checkpoint").fit(store)
    model.save(f"{folder}/model.npz")
    ingest(model.embedding_, f"{folder}/embedding.zarr")
    print(f"Sizes {model.cluster_sizes_}; the eigengap suggests k={model.suggested_n_clusters_}")
