"""Label the rows with a fitted model, and write what people read: profiles and the report."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from streamcluster import __version__
from streamcluster.engine.left_out import by_reason, warn_of
from streamcluster.engine.progress import listener
from streamcluster.fitting.fits import Fit
from streamcluster.fitting.saving import save_fit
from streamcluster.jobs import identity, profiles, splits
from streamcluster.jobs import summary as findings
from streamcluster.jobs.centers import write_centers
from streamcluster.jobs.config import JobConfig
from streamcluster.jobs.described import for_summary
from streamcluster.jobs.exemplars import Examples, exemplars_each, write_exemplars
from streamcluster.jobs.fitting import Segmentation
from streamcluster.jobs.history import history_after
from streamcluster.jobs.labelling import Totals, label_rows
from streamcluster.jobs.measuring import label_and_measure, label_table
from streamcluster.jobs.saving import Saving
from streamcluster.jobs.score_sql import write_score_sql
from streamcluster.jobs.strata import Sample
from streamcluster.jobs.tails import tails_of
from streamcluster.layouts.base import Layout
from streamcluster.parameters import estimator_name
from streamcluster.report.cards import Profiles
from streamcluster.report.page import render_report
from streamcluster.report.signatures import Averages
from streamcluster.report.wording import what_sets_apart
from streamcluster.sources.base import Source
from streamcluster.storage.location import Location

log = logging.getLogger(__name__)


def write_rows(
    settings: JobConfig, fitted: Segmentation, layout: Layout, draft: Location, saving: Saving
) -> tuple[Segmentation, Totals, Sample]:
    """Name the segments and label the rows, which may finish the fit."""
    fit, known = fitted.fit, identity.segments_of(fitted.fit)
    named, present = [*known.names, *settings.names.items()], set(fit.ids.tolist())
    names = {segment: name for segment, name in named if segment in present}
    for unknown in sorted(set(settings.names) - set(names)):
        log.warning("There is no segment %s to name %r.", unknown, settings.names[unknown])
    fit = replace(fit, segments=known._replace(names=list(names.items())))
    if doubt := fitted.doubt:
        numbered = fitted.drifts is not None
        if not (found := label_table(layout, fit, doubt.most_cost, draft, saving, numbered)):
            log.info("Some rows are unlike any that were drawn, so all rows are fitted.")
            again = doubt.thorough()
            choice = fitted.choice and fitted.choice | (again.choice or {})
            again = again._replace(lost_columns=fitted.lost_columns, choice=choice)
            return write_rows(settings, again, layout, draft, saving)
        fit, totals, sample = found
    elif fitted.finish is None:
        totals, sample = label_rows(layout, fit, draft, saving, fitted.start == "frozen")
    else:
        fit, totals, sample = label_and_measure(
            layout, fit, fitted.finish, draft, saving, fitted.drifts is not None
        )
    return fitted._replace(fit=fit, finish=None), totals, sample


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
    fit, drifts, rows = fitted.fit, fitted.drifts, layout.rows
    known, ids, scoring = identity.segments_of(fit), fit.ids, fitted.start == "frozen"
    names, k = dict(known.names), len(ids)
    group_means = totals.sums / np.maximum(totals.sizes, 1)[:, None]
    means, sizes, weights = group_means[:k], totals.sizes[:k], sample.weights(totals.sizes)
    details = splits.when_scoring(fit, sample, weights) if scoring else fitted.splits or {}
    if known.means is None:
        known = known._replace(means=means, **tails_of(sample, k, fit.preparation))
    else:  # a job's model that is scored with
        origins = np.r_[known.means, group_means[k:]] if fit.model.has_noise else known.means
        moved = identity.drift_of(sample.X, sample.labels, weights, group_means, origins)[:k]
        drifts = dict(zip(ids.tolist(), (moved * (sizes > 0)).tolist(), strict=True))
    save_fit(replace(fit, segments=known), draft / "model.npz")

    traits = profiles.traits_of(totals, sample, layout.features, fit.preparation)
    write_exemplars(totals.nearest, ids, layout, draft / "exemplars.parquet")
    embedded = profiles.is_embedding(fit.preparation, rows.n_features)
    carried = list(layout.copied.carried) if layout.copied else []
    examples = Examples(totals.nearest, layout, len(ids))
    telling = [] if embedded and layout.features is None else traits  # x17 tells nobody anything
    otherwise = examples.phrase if embedded else None
    phrases = what_sets_apart(telling, len(totals.sizes), settings.run_date, otherwise)
    groups = findings.describe_segments(ids, totals, names, phrases, drifts, last)
    segments, noise = groups[:k], groups[k] if fit.model.has_noise else None
    rules, agreement = _rules(layout, sample, totals.sizes, k)
    for position, item in enumerate(segments):
        item["rule"] = rules[position]
        item |= {"split": position in details, "split_detail": details.get(position)}
        if item["split"]:
            log.warning("%s.", splits.in_words(item).replace("segment", "Segment", 1))
    for key, values in fit.model.describe().items():
        for item, value in zip(segments, values, strict=True):
            item[key] = value
    described = profiles.described_traits(totals, sample, layout.extras.described)
    *by_group, overall = for_summary(described, len(groups))
    for item, own in zip(groups, by_group, strict=True):
        item |= {"described": own} if own else {}
    (draft / "profile.csv").write(profiles.profile_csv(groups, traits + described))

    n_rows, left_out = int(totals.sizes.sum()), by_reason(totals.left_out, rows.origin)
    warn_of(left_out)
    summary = {
        "run": draft.name,
        "run_date": settings.run_date.isoformat(),
        "written_by": f"streamcluster {__version__}",
        "input": rows.origin.name,
        "mode": settings.mode,
        "estimator": estimator_name(fit.settings),
        "read": {**rows.origin.provenance(), "rows": n_rows + sum(left_out.values())},
        "n_rows": n_rows,
        "left_out": left_out,
        "n_noise": noise["size"] if noise else 0,
        "noise_share": noise["share"] if noise else 0.0,
        "n_clusters": k,
        "inertia": totals.cost,
        "distortion": totals.cost / n_rows,
        "sizes": sizes.tolist(),
        "n_iter": 0 if scoring else fit.model.n_iter,
        "n_passes": rows.budget.passes,
        "seed": fit.seed,
        "resumed": not scoring and fit.resumed,
        "start": fitted.start,
        "choice": fitted.choice,
        "rule_agreement": agreement,
        "watches_splits": known.tails is not None,
        "segments": segments,
        **({"noise": noise} if noise else {}),
        "next_segment": max(int(ids.max()) + 1, last["next_segment"] if last else 0),
        "centers": write_centers(fit, means, draft / "centers.npy"),
        **write_score_sql(fit, layout, draft / "score.sql"),
        "exemplars": exemplars_each(layout, len(ids)),
        "top": settings.top,
        "probabilities": layout.extras.probabilities,
        "carried": carried,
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
    page = render_report(summary, shown, sample.X, sample.labels, weights, fit.attributes(), *cube)
    (draft / "report.html").write(page.encode())
    return summary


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
