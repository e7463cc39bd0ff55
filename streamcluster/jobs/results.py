"""Once the rows are labelled: the model, the profiles, the summary and the report."""

import logging
from dataclasses import replace
from datetime import date
from typing import Any

import numpy as np

from streamcluster.engine.progress import listener
from streamcluster.fitting.fits import Fit
from streamcluster.fitting.saving import save_fit
from streamcluster.jobs import identity, profiles, splits
from streamcluster.jobs import summary as findings
from streamcluster.jobs.centers import write_centers
from streamcluster.jobs.config import JobConfig
from streamcluster.jobs.described import for_summary
from streamcluster.jobs.exemplars import Examples, exemplars_each, write_exemplars
from streamcluster.jobs.history import history_after
from streamcluster.jobs.labelling import Totals
from streamcluster.jobs.score_sql import write_score_sql
from streamcluster.jobs.segmentation import Segmentation
from streamcluster.jobs.strata import Sample
from streamcluster.jobs.tails import tails_of
from streamcluster.layouts.base import Layout
from streamcluster.report.cards import Profiles
from streamcluster.report.page import render_report
from streamcluster.report.signatures import Averages
from streamcluster.report.traits import Trait
from streamcluster.report.wording import what_sets_apart
from streamcluster.sources.base import Source
from streamcluster.storage.location import Location

log = logging.getLogger(__name__)


def write_results(
    settings: JobConfig,
    fitted: Segmentation,
    totals: Totals,
    sample: Sample,
    layout: Layout,
    draft: Location,
    last: dict[str, Any] | None,
) -> dict[str, Any]:
    """The rest of a run but its summary, which is returned. `last` is the current run's."""
    listener.get().stage("profiling")
    fit, rows, scoring = fitted.fit, layout.rows, fitted.start == "frozen"
    ids, k = fit.ids, len(fit.ids)
    means, weights = (
        totals.sums / np.maximum(totals.sizes, 1)[:, None],
        sample.weights(totals.sizes),
    )
    details = splits.when_scoring(fit, sample, weights) if scoring else fitted.splits or {}
    known, drifts = identity.segments_of(fit), fitted.drifts
    if known.means is None:
        known = known._replace(means=means[:k], **tails_of(sample, k, fit.preparation))
    else:  # a job's model that is scored with
        drifts = _drifts_from(known.means, fit, means, totals.sizes, sample)
    save_fit(replace(fit, segments=known), draft / "model.npz")

    traits = profiles.traits_of(totals, sample, layout.features, fit.preparation)
    write_exemplars(totals.nearest, ids, layout, draft / "exemplars.parquet")
    examples, names = Examples(totals.nearest, layout, k), dict(known.names)
    telling, phrases = _phrases(traits, examples, fit, layout, len(totals.sizes), settings.run_date)
    groups = findings.describe_segments(ids, totals, names, phrases, drifts, last)
    segments, noise = groups[:k], groups[k] if fit.model.has_noise else None
    rules, agreement = _rules(layout, sample, totals.sizes, k)
    _explain(segments, rules, details, fit.model)
    described = profiles.described_traits(totals, sample, layout.extras.described)
    *by_group, overall = for_summary(described, len(groups))
    for item, own in zip(groups, by_group, strict=True):
        item |= {"described": own} if own else {}
    (draft / "profile.csv").write(profiles.profile_csv(groups, traits + described))

    summary = {
        **findings.describe_run(settings, fit, rows.origin, totals, draft),
        "n_noise": noise["size"] if noise else 0,
        "noise_share": noise["share"] if noise else 0.0,
        **findings.describe_fit(fitted, totals, rows.budget.passes),
        "rule_agreement": agreement,
        "watches_splits": known.tails is not None,
        "segments": segments,
        **({"noise": noise} if noise else {}),
        "next_segment": max(int(ids.max()) + 1, last["next_segment"] if last else 0),
        "centers": write_centers(fit, means[:k], draft / "centers.npy"),
        **write_score_sql(fit, layout, draft / "score.sql"),
        "exemplars": exemplars_each(layout, k),
        "top": settings.top,
        "probabilities": layout.extras.probabilities,
        "carried": list(layout.copied.carried) if layout.copied else [],
        **({"described": overall} if overall else {}),
        **layout.finish(draft, ids, names),
        **findings.describe_preparation(fit.preparation, settings),
        **findings.describe_table(layout, totals, draft),
    }
    if (share := getattr(fit.model, "true_nearest_share", None)) is not None:
        summary["true_nearest_share"] = share
    if fitted.lost_columns:
        summary["lost_columns"] = fitted.lost_columns
    comparable = last if drifts is not None else None
    summary["history"] = history_after(comparable)
    summary |= findings.describe_changes(
        summary, comparable, fitted.migration, draft, Location.of(settings.output)
    )
    summary["held_back"] = list(settings.gates.failures(summary, last))
    cube = layout.overview(draft, summary), _averages(fit, totals, rows.origin)
    shown = Profiles(telling, described, examples)
    X = sample.X[:, ::-1] if fit.settings.geometry == "globe" else sample.X  # so that north is up
    page = render_report(summary, shown, X, sample.labels, weights, fit.attributes(), *cube)
    (draft / "report.html").write(page.encode())
    return summary


def _drifts_from(
    origins: np.ndarray, fit: Fit, means: np.ndarray, sizes: np.ndarray, sample: Sample
) -> dict[int, float]:
    """By segment, of today's `means`. Those end with that of any noise, which has no origin."""
    k = len(fit.ids)
    origins = np.r_[origins, means[k:]] if fit.model.has_noise else origins
    moved = identity.drift_of(sample.X, sample.labels, sample.weights(sizes), means, origins)[:k]
    return dict(zip(fit.ids.tolist(), (moved * (sizes[:k] > 0)).tolist(), strict=True))


def _phrases(
    traits: list[Trait], examples: Examples, fit: Fit, layout: Layout, n_groups: int, today: date
) -> tuple[list[Trait], list[str]]:
    """The traits that mean something to a reader, and what sets each group apart."""
    if not profiles.is_embedding(fit.preparation, layout.rows.n_features):
        return traits, what_sets_apart(traits, n_groups, today)
    telling = [] if layout.features is None else traits  # x17 tells nobody anything
    return telling, what_sets_apart(telling, n_groups, today, examples.phrase)


def _explain(
    segments: list[dict[str, Any]], rules: list[Any], details: dict[int, Any], model: Any
) -> None:
    """Add to each its rule, any split, and what the model's family says of it."""
    for position, item in enumerate(segments):
        item["rule"] = rules[position]
        item |= {"split": position in details, "split_detail": details.get(position)}
        if item["split"]:
            log.warning("%s.", splits.in_words(item).replace("segment", "Segment", 1))
    for key, values in model.describe().items():
        for item, value in zip(segments, values, strict=True):
            item[key] = value


def _rules(layout: Layout, sample: Sample, sizes: np.ndarray, k: int) -> tuple[list[Any], Any]:
    if layout.features is None:
        return [None] * k, None
    from streamcluster.jobs.rules import rules_of  # which imports Arrow

    return rules_of(layout.rows.origin.featured(), sample, sizes, k)


def _averages(fit: Fit, totals: Totals, source: Source) -> Averages | None:
    """Exact, unless the rows were too wide to be added up before their projection."""
    if (cube := fit.preparation.cube) is None:
        return None
    units, step = "in the input's units", fit.preparation.projection
    variables = read.of.variables if (read := source.cube()) else {}
    if totals.given is not None and totals.given.shape[1] == cube.width:
        return Averages(cube, totals.given, totals.sizes, np.asarray, units, variables)
    if fit.settings.geometry == "sphere":
        units = "of rows that were scaled to length 1"
    elif step is not None and step.pca_components is not None:
        units += ", as far as the principal components hold them"
    return Averages(
        cube, totals.sums, totals.sizes, fit.preparation.in_input_units, units, variables
    )
