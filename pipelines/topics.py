"""Topics from a column of text: TF-IDF, k-means by cosine, and each topic's top terms.

python pipelines/topics.py posts.parquet text 20 topics.parquet
"""

import sys

import numpy as np
import pandas as pd
import pyarrow.dataset as ds
from sklearn.feature_extraction.text import TfidfVectorizer

from streamcluster import KMeans

if __name__ == "__main__":
    path, column, k, output = sys.argv[1:]
    batches = ds.dataset(path).to_batches(columns=[column])
    texts = (text or "" for batch in batches for text in batch[column].to_pylist())
    tfidf = TfidfVectorizer(stop_words="english", min_df=2, sublinear_tf=True, dtype=np.float32)
    model = KMeans(int(k), metric="cosine", random_state=0).fit(tfidf.fit_transform(texts))
    terms = tfidf.get_feature_names_out()
    for topic, center in enumerate(model.cluster_centers_):
        top = [terms[i] for i in np.argsort(-center)[:8] if center[i] > 0]
        print(f"{topic} ({model.cluster_sizes_[topic]:,.0f} texts): {', '.join(top)}")
    pd.DataFrame({"topic": model.labels_}).to_parquet(output)  # -1 for a text with no known term
