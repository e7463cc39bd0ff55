"""The default fit against scikit-learn's, on sublinear TF-IDF of long and short texts.

python -m benchmarks.sparse --counts newsgroups.npz --wordnet /usr/share/wordnet
"""

import argparse
import time
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans as TheirKMeans
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

from streamcluster import KMeans


def glosses(folder):
    """Counts of the words in WordNet's definitions."""
    files = sorted(Path(folder).glob("data.*"))
    lines = (line for file in files for line in file.read_text("latin-1").splitlines())
    texts = [line.partition("|")[2] for line in lines if "|" in line]
    return CountVectorizer(stop_words="english", min_df=2).fit_transform(texts)


def tfidf(counts):
    X = TfidfTransformer(sublinear_tf=True).fit_transform(counts.astype(np.float32))
    return X[np.diff(X.indptr) > 0].sorted_indices()


def timed(kind, X, k, seeds):
    """The mean seconds, CPU seconds and cost."""
    runs = []
    for seed in range(seeds):
        began, spent = time.perf_counter(), time.process_time()
        model = kind(k, random_state=seed).fit(X)
        runs.append((time.perf_counter() - began, time.process_time() - spent, model.inertia_))
    return np.mean(runs, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", help="a SciPy .npz file of word counts")
    parser.add_argument("--wordnet", help="a folder with WordNet's data files")
    parser.add_argument("--ks", type=int, nargs="+", default=[20, 200])
    parser.add_argument("--seeds", type=int, default=3, help="above 100 clusters, one is run")
    args = parser.parse_args()
    inputs = {}
    if args.counts:
        inputs[Path(args.counts).stem] = tfidf(sparse.load_npz(args.counts))
    if args.wordnet:
        inputs["glosses"] = tfidf(glosses(args.wordnet))
    print("| input | k | ours, s (CPU) | scikit-learn, s (CPU) | faster | cost over theirs |")
    print("|---|---|---|---|---|---|")
    for name, X in inputs.items():
        KMeans(2).fit(X)  # loads the kernels
        for k in args.ks:
            seeds = 1 if k > 100 else args.seeds
            ours, theirs = (timed(kind, X, k, seeds) for kind in (KMeans, TheirKMeans))
            times = " | ".join(f"{own[0]:.2f} ({own[1]:.2f})" for own in (ours, theirs))
            ratios = f"{theirs[0] / ours[0]:.1f}x | {ours[2] / theirs[2]:.4f}"
            print(f"| {name} {X.shape} | {k} | {times} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
