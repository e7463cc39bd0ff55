"""The commands. Each imports what it needs when it runs, so that `--help` is quick."""

import gc
import json
import os
import signal
from importlib import import_module
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from streamcluster import __version__
from streamcluster.cli.help import OUTPUTS
from streamcluster.cli.options import (
    CUBE,
    PROJECTION,
    READING,
    cluster_of,
    job_settings,
    sort_options,
    with_options,
)
from streamcluster.errors import HeldBackError, InputError
from streamcluster.parameters import ALGORITHMS, USUAL_KS
from streamcluster.private import arrow_without_pandas

_owns_process = False  # a program that calls `app` may go on to use Arrow with pandas
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

Input = Annotated[
    list[str],
    Argument(
        metavar="INPUT...",
        help="Zarr, .npy, NetCDF, HDF5, GeoTIFF, Parquet, CSV, Excel, Delta or Iceberg: paths, a "
        "pattern or a URL. With --query, a PostgreSQL or DuckDB database.",
    ),
]
Output = Annotated[str, Option("-o", "--output", help="The folder or URL for runs.")]
Folder = Annotated[str, Argument(metavar="OUTPUT", help="A job's output folder or URL.")]
RunDate = Annotated[
    str | None, Option(metavar="YYYY-MM-DD", help="The day that the run is for; by default today.")
]
AsJson = Annotated[bool, Option("--json", help="Print the summary to stdout.")]
LogFormat = Annotated[
    Literal["text", "json"],
    Option(envvar="STREAMCLUSTER_LOG_FORMAT", help="json logs one object a line."),
]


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


def _imported(module: str) -> Any:
    """Imports make many lasting objects, and the collector would walk them again and again."""
    gc.disable()
    try:
        return import_module(f"streamcluster.{module}")
    finally:
        gc.freeze()
        gc.enable()


def _input(paths: list[str]) -> str | list[str]:
    return paths[0] if len(paths) == 1 else paths


def _run(config: Any, as_json: bool, log_format: str, run_date: str | None = None) -> None:
    from streamcluster.cli.console import log, reporting

    with reporting(log_format):
        given = config() if callable(config) else config
        settings = _imported("jobs.config").load_config(given, run_date)
        run_job = _imported("jobs.run").run_job
        if _owns_process:
            arrow_without_pandas()
        try:
            summary = run_job(settings)
        except HeldBackError as held:
            if as_json:
                print(json.dumps(held.summary, indent=2))
            raise
        line = "{n_rows:,} rows in {n_clusters} clusters, inertia {inertia:.6g}, {seconds:.1f} s."
        log.info(line.format(**summary))
        if summary.get("n_noise"):
            log.info("{n_noise:,} of the rows are noise ({noise_share:.1%}).".format(**summary))
        log.info("Results are in %s", summary["path"])
    if as_json:
        print(json.dumps(summary, indent=2))


@app.command()
@with_options()
def fit(
    source: Input,
    output: Output,
    n_clusters: Annotated[
        str | None,
        Option("-k", "--n-clusters", metavar="K", help="The number of clusters, or auto."),
    ] = None,
    algorithm: Annotated[str, Option(metavar="NAME", help=f"{', '.join(ALGORITHMS)}.")] = "kmeans",
    name: Annotated[
        list[str] | None, Option(metavar="N=NAME", help="Name a segment. May be repeated.")
    ] = None,
    run_date: RunDate = None,
    as_json: AsJson = False,
    log_format: LogFormat = "text",
    **options: Any,
) -> None:
    """Cluster INPUT and label every row.

    The same command resumes an interrupted run. Segments keep the numbers that they had in the
    output's last run.
    """
    names = dict(item.partition("=")[::2] for item in name or [])
    if not all(number.strip().isdecimal() for number in names):
        raise typer.BadParameter("write it as in --name 0=Regulars", param_hint="--name")
    own = {
        "input": _input(source),
        "output": output,
        "algorithm": algorithm,
        "n_clusters": n_clusters,
    }
    _run(own | {"names": names} | job_settings(options), as_json, log_format, run_date)


@app.command()
@with_options("id", "exclude", "rename", "weight", *OUTPUTS, *CUBE, *READING)
def predict(
    model: Annotated[str, Argument(metavar="MODEL", help="A model.npz, or a fit's output folder.")],
    source: Input,
    output: Output,
    run_date: RunDate = None,
    as_json: AsJson = False,
    log_format: LogFormat = "text",
    **options: Any,
) -> None:
    """Label the rows of INPUT with a saved model."""
    own = {"input": _input(source), "output": output, "mode": "score", "model": model}
    _run(own | job_settings(options), as_json, log_format, run_date)


@app.command()
def run(
    config: Annotated[str, Argument(metavar="CONFIG.yaml", help="The job's settings.")],
    run_date: RunDate = None,
    as_json: AsJson = False,
    log_format: LogFormat = "text",
) -> None:
    """Run the job that a config describes."""
    _run(config, as_json, log_format, run_date)


@app.command()
def runs(
    output: Folder,
    as_json: Annotated[bool, Option("--json", help="Print the list as JSON.")] = False,
    log_format: LogFormat = "text",
) -> None:
    """List the runs in OUTPUT by date: current, past, backfill or held."""
    from streamcluster.cli.console import reporting

    with reporting(log_format):
        found = _imported("jobs.promotion").list_runs(output)
    line = "{:<10}  {:<8}  {:>13}  {:>8}  {}".format
    lines = [
        line(run["run_date"], run["state"], f"{run['n_rows']:,}", run["n_clusters"], run["run"])
        for run in found
    ]
    header = line("date", "state", "rows", "segments", "run")
    print(json.dumps(found, indent=2) if as_json else "\n".join([header, *lines]))


@app.command()
@with_options("write_to", "write_table")
def promote(
    output: Folder,
    run: Annotated[str, Argument(metavar="RUN", help="Its name, or a date that only it has.")],
    log_format: LogFormat = "text",
    **options: Any,
) -> None:
    """Make a held or older run current.

    Its assignments also go to the table that was last written from OUTPUT, or to --write-to.
    """
    from streamcluster.cli.console import log, reporting

    with reporting(log_format):
        promoted = _imported("jobs.promotion").promote(output, run, **options)
        log.info("The run of {run_date} is current. It is in {path}".format(**promoted))


@app.command()
@with_options("columns", "exclude", "prepare", *CUBE, *PROJECTION, *READING)
def ingest(
    source: Input,
    output: Annotated[str, Argument(metavar="OUT.zarr", help="The new store.")],
    log_format: LogFormat = "text",
    **options: Any,
) -> None:
    """Copy INPUT into the Zarr layout that is fastest to cluster. A cube becomes rows."""
    from streamcluster.cli.console import reporting

    with reporting(log_format):
        table, parameters = sort_options(options)
        with cluster_of(parameters):
            _imported("jobs.ingest").ingest(_input(source), output, table=table, **parameters)


@app.command("choose-k")
@with_options(
    "id", "columns", "exclude", "prepare", "random_state", "weight", *CUBE, *PROJECTION, *READING
)
def choose_k(
    source: Input,
    metric: Annotated[str, Option(metavar="VALUE", help="'euclidean' or 'cosine'.")] = "euclidean",
    min_k: Annotated[int, Option(min=1, help="The least k to try.")] = USUAL_KS[0],
    max_k: Annotated[int, Option(min=1, help="The greatest k to try.")] = USUAL_KS[-1],
    plot: Annotated[str | None, Option(metavar="FILE.png", help="Where to save the plot.")] = None,
    as_json: AsJson = False,
    log_format: LogFormat = "text",
    **options: Any,
) -> None:
    """Compare numbers of clusters, and recommend one."""
    from streamcluster.cli.console import reporting

    with reporting(log_format):
        if min_k > max_k:
            raise InputError(f"--min-k {min_k} is above --max-k {max_k}.")
        if plot and not plot.lower().endswith((".png", ".svg", ".pdf")):
            raise InputError(f"--plot must end in .png, .svg or .pdf; got {plot!r}.")
        if plot and os.path.realpath(plot) in map(os.path.realpath, source):
            raise InputError("--plot names the input.")
        table, parameters = sort_options(options)
        choose_k, ks = _imported("estimators.selection").choose_k, range(min_k, max_k + 1)
        with cluster_of(parameters):
            given = {"random_state": 0, "metric": metric, **parameters}
            choice = choose_k(_input(source), ks, table=table, **given)
        if plot:
            _imported("report.plots").save_figure(choice.plot(), plot)
    shown = f"{choice.table.to_string(index=False, float_format='{:.5g}'.format)}\n{choice.verdict}"
    print(json.dumps(choice.as_dict(), indent=2) if as_json else shown)


@app.command()
def sql(
    model: Annotated[str, Argument(metavar="MODEL", help="A model file, run or output folder.")],
    dialect: Annotated[
        str | None, Option(help="Such as snowflake or spark. [default: DuckDB and PostgreSQL]")
    ] = None,
    log_format: LogFormat = "text",
) -> None:
    """Print a model of a table as a query."""
    from streamcluster.cli.console import reporting

    with reporting(log_format):
        fit = _imported("fitting.saving").load_fit(model)
        query = _imported("sql.scoring").model_query(fit, fit.settings, dialect)
    print(query, end="")


@app.command()
def demo(
    output: Output = "demo-output",
    rows: Annotated[int, Option(min=100, help="How many rows to generate.")] = 2_000_000,
    as_json: AsJson = False,
    log_format: LogFormat = "text",
) -> None:
    """Generate a Zarr store and cluster it."""
    from streamcluster.jobs.demo import demo_job

    _run(lambda: demo_job(output, rows), as_json, log_format)


def main() -> None:
    global _owns_process
    _owns_process = True
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    gc.set_threshold(50_000)  # at Python's 700, collecting takes a fifth of the time of imports
    try:
        app(prog_name="streamcluster")
    except SystemExit as leaving:
        if isinstance(leaving.__context__, KeyboardInterrupt):
            os._exit(1)  # everything is saved; do not wait for the chunks in flight
        raise
    finally:
        gc.freeze()  # or leaving takes half a second
