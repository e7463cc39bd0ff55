"""Find near-duplicates among embeddings, within clusters (SemDeDup; Abbas et al. 2023).

python pipelines/deduplicate.py documents/ id embedding 1000 0.95 out/

Of rows that are more alike than the cosine 0.95, the farthest from its centre is kept. The others
are listed in out/duplicates.parquet. One cluster is in memory at a time.
"""

import argparse

import numpy as np
import pandas as pd

from streamcluster import run_job

TILE = 2048  # rows on each side of a block of similarities, which then takes 16 MB


def duplicates(rows, key, vector, threshold):
    """Each row's likest among those after it, if that is too alike. Rows come nearest first."""
    X = np.stack(rows[vector]).astype(np.float32)
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    best, twin = np.full(len(X), -np.inf), np.zeros(len(X), int)
    for i in range(0, len(X), TILE):
        for j in range(i, len(X), TILE):
            cosines = X[i : i + TILE] @ X[j : j + TILE].T
            if i == j:
                cosines[np.tri(len(cosines), dtype=bool)] = -np.inf
            better = np.flatnonzero(cosines.max(axis=1) > best[i : i + TILE])
            best[i + better] = cosines[better].max(axis=1)
            twin[i + better] = j + cosines[better].argmax(axis=1)
    ids = rows[key].to_numpy()
    found = pd.DataFrame({key: ids, "duplicate_of": ids[twin], "cosine": best})
    return found[best > threshold]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    kinds = {"input": str, "id": str, "vector": str, "k": int, "cosine": float, "output": str}
    for name, kind in kinds.items():
        parser.add_argument(name, type=kind)
    path, key, vector, k, threshold, output = vars(parser.parse_args()).values()
    if not 0 < threshold < 1:
        parser.error(f"The cosine must be between 0 and 1, such as 0.95; got {threshold:g}.")
    summary = run_job(
        {
            "input": path,
            "output": output,
            "id": key,
            "columns": [vector],
            "carry": [vector],
            "n_clusters": k,
            "parameters": {"metric": "cosine"},
            "gaps": "skip",  # a vector of zeros, or with a gap, is like no other
            "partition": True,
        }
    )
    found = []
    for segment in summary["segments"]:
        if segment["size"]:
            rows = pd.read_parquet(f"{summary['path']}/assignments/segment={segment['segment']}")
            # A job takes names in any case, and writes them as the input has them.
            spelt = {name.lower(): name for name in rows}
            key, vector = (n if n in rows else spelt[n.lower()] for n in (key, vector))
            found.append(duplicates(rows, key, vector, threshold))
    pd.concat(found).to_parquet(f"{output}/duplicates.parquet", index=False)
    print(f"{sum(map(len, found)):,} of {summary['n_rows']:,} rows are near-duplicates.")
