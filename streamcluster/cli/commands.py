"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

import json
import sys
from typing import Annotated, Any

import typer
from typer import Argument, Option

from streamcluster import __version__
from streamcluster.cli.options import given, with_parameters
from streamcluster.parameters import ALGORITHMS

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

Input = Annotated[str, Argument(metavar="INPUT", help="A Zarr store or .npy file: a path or URL.")]
Output = Annotated[str, Option("-o", "--output", help="The folder or URL for runs.")]
AsJson = Annotated[bool, Option("--json", help="Print the summary to stdout.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"streamcluster {__version__}")
        raise typer.Exit


@app.callback()
def _streamcluster(
    version: Annotated[
        bool, Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Cluster data larger than memory."""


def _conclude(summary: dict[str, Any], as_json: bool) -> None:
    print(
        "{n_rows:,} rows in {n_clusters} clusters, inertia {inertia:.6g}, {seconds:.1f} s.\n"
        "Results are in {path}".format(**summary),
        file=sys.stderr,
    )
    if as_json:
        print(json.dumps(summary, indent=2))


@app.command()
@with_parameters()
def fit(
    source: Input,
    n_clusters: Annotated[
        str, Option("-k", "--n-clusters", metavar="K", help="The number of clusters.")
    ],
    output: Output,
    algorithm: Annotated[str, Option(metavar="NAME", help=f"{', '.join(ALGORITHMS)}.")] = "kmeans",
    as_json: AsJson = False,
    **parameters: Any,
) -> None:
    """Cluster INPUT and label every row. The same command resumes an interrupted run."""
    from streamcluster.cli.console import reporting
    from streamcluster.jobs.run import fit_job

    with reporting():
        chosen = {"n_clusters": n_clusters, "random_state": 0, **given(parameters)}
        summary = fit_job(source, output, algorithm, chosen)
    _conclude(summary, as_json)


@app.command()
@with_parameters("memory_limit", "missing_chunks")
def predict(
    model: Annotated[str, Argument(metavar="MODEL", help="A model.npz, or a fit's output folder.")],
    source: Input,
    output: Output,
    as_json: AsJson = False,
    **parameters: Any,
) -> None:
    """Label the rows of INPUT with a saved model."""
    from streamcluster.cli.console import reporting
    from streamcluster.jobs.run import predict_job

    with reporting():
        summary = predict_job(model, source, output, given(parameters))
    _conclude(summary, as_json)


@app.command()
@with_parameters("memory_limit", "missing_chunks")
def ingest(
    source: Input,
    output: Annotated[str, Argument(metavar="OUT.zarr", help="The new store.")],
    **parameters: Any,
) -> None:
    """Copy INPUT into a Zarr store of the layout that is fastest to cluster."""
    from streamcluster.cli.console import reporting
    from streamcluster.jobs.ingest import ingest

    with reporting():
        ingest(source, output, **given(parameters))


@app.command()
def demo(
    output: Output = "demo-output",
    rows: Annotated[int, Option(min=100, help="How many rows to generate.")] = 2_000_000,
    as_json: AsJson = False,
) -> None:
    """Generate a Zarr store and cluster it."""
    from streamcluster.cli.console import reporting
    from streamcluster.jobs.demo import N_CLUSTERS, write_demo_store
    from streamcluster.jobs.run import fit_job
    from streamcluster.storage.location import Location

    with reporting():
        store = Location.of(output) / f"blobs-{rows}.zarr"
        if not store.exists():
            write_demo_store(store, rows)
        summary = fit_job(store, output, "kmeans", {"n_clusters": N_CLUSTERS, "random_state": 0})
    _conclude(summary, as_json)


def main() -> None:
    app(prog_name="streamcluster")
