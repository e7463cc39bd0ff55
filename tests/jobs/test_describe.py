"""Columns that are profiled and not clustered on."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from streamcluster import InputError, KMeans, run_job
from streamcluster.cli.commands import app
from tests.customers import assignments, groups, summary_of

DESCRIBED = ["revenue", "churn", "plan", "joined"]


def table(seed=0):
    frame, rng = groups(seed=seed), np.random.default_rng(seed)
    n = len(frame)
    return frame.assign(
        revenue=np.where(rng.random(n) < 0.1, np.nan, rng.lognormal(6 + (frame.x > 5), 1).round(2)),
        churn=rng.random(n) < 0.1 + 0.4 * (frame.y > 5),
        plan=rng.choice(["gold", "basic", None], n),
        joined=pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(700, size=n), "D"),
    )


def job(given, out, **settings):
    return run_job({"input": given, "output": out, "id": "id", "n_clusters": 4} | settings)


def check(frame, out):
    labels = assignments(out).set_index("id").segment
    summary, by_segment = summary_of(out), frame.groupby(frame.id.map(labels))
    profile = pd.read_csv(out / "latest/profile.csv")
    for item, (_, own) in zip(summary["segments"], by_segment, strict=True):
        found, total = item["described"], own.revenue.sum()
        assert found["revenue"] == pytest.approx(
            {
                "total": total,
                "share_of_total": total / frame.revenue.sum(),
                "mean": own.revenue.mean(),
                "median": own.revenue.median(),
                "count": own.revenue.count(),
            },
            rel=1e-10,
        )
        assert found["churn"]["rate"] == pytest.approx(own.churn.mean())
        assert found["plan"]["counts"] == own.plan.fillna("(missing)").value_counts().to_dict()
        assert found["joined"]["mean"] == str(own.joined.mean().date())
    np.testing.assert_allclose(profile.revenue_total, by_segment.revenue.sum(), 1e-10)
    np.testing.assert_allclose(profile.churn_rate, by_segment.churn.mean())
    np.testing.assert_allclose(
        profile["plan=gold_share"], by_segment.plan.agg(lambda p: (p == "gold").mean())
    )
    kinds = [own["kind"] for own in summary["described"].values()]
    assert kinds == ["number", "yes/no", "category", "date"]
    assert summary["described"]["revenue"]["median"] == pytest.approx(frame.revenue.median())


def test_totals_are_exact_and_labels_are_those_without_the_columns(tmp_path):
    frame = table()
    for i in range(4):
        (tmp_path / "in").mkdir(exist_ok=True)
        part = pa.Table.from_pandas(frame[i * 500 :][:500], preserve_index=False)
        pq.write_table(part, tmp_path / f"in/{i}.parquet")
    described = job(tmp_path / "in", tmp_path / "a", describe=DESCRIBED)
    excluded = job(tmp_path / "in", tmp_path / "b", exclude=DESCRIBED)
    pd.testing.assert_frame_equal(assignments(tmp_path / "a"), assignments(tmp_path / "b"))
    assert described["inertia"] == excluded["inertia"]
    check(frame, tmp_path / "a")


def test_as_text_on_the_command_line(tmp_path):
    frame = table()
    frame.assign(
        revenue=frame.revenue.map("${:,.2f}".format, na_action="ignore"),
        churn=frame.churn.map({True: "Yes", False: "No"}),
        joined=frame.joined.dt.strftime("%d/%m/%Y"),
    ).to_csv(tmp_path / "in.csv", index=False)
    words = ["fit", tmp_path / "in.csv", "-k", 4, "--id", "id", "-o", tmp_path / "out"]
    result = CliRunner().invoke(app, [*map(str, words), "--describe", "Revenue,churn,plan,joined"])
    assert result.exit_code == 0, result.output
    check(frame, tmp_path / "out")


@pytest.mark.parametrize("of_array", [False, True])
def test_scoring_describes_what_the_model_never_saw(of_array, tmp_path):
    settings = {"mode": "score", "describe": DESCRIBED}
    if of_array:
        KMeans(4).fit(groups()[["x", "y"]].to_numpy()).save(tmp_path / "model.npz")
        settings["model"] = tmp_path / "model.npz"
    else:
        job(groups(), tmp_path / "out")
    job(table(1), tmp_path / "out", **settings)
    check(table(1), tmp_path / "out")


def test_a_feature_may_become_described(tmp_path):
    job(table(), tmp_path, exclude=DESCRIBED[1:])
    with pytest.raises(InputError, match="'revenue' is one that the model clusters on"):
        job(table(), tmp_path, mode="score", describe=["revenue"])
    assert "lost_columns" not in job(table(), tmp_path, describe=DESCRIBED)


def test_columns_with_nothing_to_share_out(tmp_path):
    frame = groups().assign(none=np.nan, zero=0.0, store_id=lambda f: f.id % 70)
    found = job(frame, tmp_path, describe=["none", "zero", "store_id"])["segments"][0]["described"]
    assert (found["none"]["mean"], found["zero"]["share_of_total"]) == (None, None)
    assert len(found["store_id"]["counts"]) == 51
    assert sum(found["store_id"]["counts"].values()) == 500


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"describe": ["revenu"]}, "no column 'revenu'. Did you mean 'revenue'"),
        ({"describe": ["id"]}, "'id' is the id"),
        ({"describe": ["x"], "columns": ["X", "y"]}, "'x' is named in columns"),
        ({"describe": ["x"], "features": {"x": {"weight": 2}}}, "'x' is given settings"),
        ({"describe": ["list"]}, "'list' holds list"),
        ({"describe": ["far"], "exclude": ["list"]}, "row 7: column 'far' is .*inf"),
        ({"describe": ["x"], "input": np.eye(9), "id": None}, "is an array: describe"),
    ],
)
def test_refusals(settings, message, tmp_path):
    frame = table().assign(list=[[1.0]] * 2000, far=np.where(np.arange(2000) == 7, np.inf, 1))
    with pytest.raises(InputError, match=message):
        job(frame, tmp_path, **settings)
