from .errors import HeldBackError as HeldBackError
from .errors import InputError as InputError
from .estimators.density import HDBSCAN as HDBSCAN
from .estimators.hierarchy import AgglomerativeClustering as AgglomerativeClustering
from .estimators.kmeans import KMeans as KMeans
from .estimators.kmeans import MiniBatchKMeans as MiniBatchKMeans
from .estimators.kmeans import kmeans_parallel as kmeans_parallel
from .estimators.loading import load_model as load_model
from .estimators.mixtures import GaussianMixture as GaussianMixture
from .estimators.pca import PCA as PCA
from .estimators.robust import KMedians as KMedians
from .estimators.robust import KMedoids as KMedoids
from .estimators.selection import choose_k as choose_k
from .estimators.selection import silhouette_samples as silhouette_samples
from .estimators.selection import silhouette_score as silhouette_score
from .estimators.spectral import SpectralClustering as SpectralClustering
from .estimators.spectral import SpectralEmbedding as SpectralEmbedding
from .jobs.ingest import ingest as ingest
from .jobs.promotion import list_runs as list_runs
from .jobs.promotion import promote as promote
from .jobs.run import run_job as run_job

__version__: str
