"""Vectors from end to end: each model beside a control, on simulated data."""

import json

import numpy as np
import onnxruntime
import pytest
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression, RidgeCV
from sklearn.metrics import r2_score

import bridgecore
from bridgecore.estimates.storage import pack
from bridgecore_bench.quality import Case
from bridgecore_bench.quality_tables import Means

FORWARD = {"directions": "forward"}


@pytest.fixture
def learn(array, tmp_path):
    """Trains on the first `pairs` rows of both sides, and on their other rows unpaired."""

    def run(source, target, pairs=None, name="run", group=None, **options):
        lines = [f"{row},{row}\n" for row in range(pairs or len(source))]
        (table := tmp_path / "pairs.csv").write_text("".join(["source,target\n", *lines]))
        test = {
            "test_source": array("a", source[:2] * 2),
            "test_target": array("b", target[:2] * 2),
        }
        sides, data = (array("s", source), array("t", target)), tmp_path / f"{name}.h5"
        bridgecore.prepare(*sides, pairs=table, group=group, out=data, **test)
        return bridgecore.train(data, tmp_path / name, **{"steps": 200, "set": FORWARD} | options)

    return run


def two_views(rows, seed=0):
    """Clusters in 12 dimensions, seen through two unrelated projections."""
    rng = np.random.default_rng(seed)
    causes = (
        rng.normal(size=(15, 12))[rng.integers(15, size=rows)] + rng.normal(size=(rows, 12)) / 2
    )
    turns = (np.linalg.qr(rng.normal(size=(width, 12))).Q.T for width in (30, 20))
    return [causes @ turn + rng.normal(size=(rows, turn.shape[1])) / 5 for turn in turns]


def ridge_r2(source, target, asked, truths):
    return r2_score(truths, RidgeCV(np.logspace(-3, 4, 15)).fit(source, target).predict(asked))


def coverage(model, inputs, truths, **options):
    low, high = np.quantile(model.translate(inputs, samples=64, **options), [0.05, 0.95], 1)
    return ((low <= truths) & (truths <= high)).mean()


def test_unpaired_rows_of_unlike_sides_help_both_ways(learn):
    x, y = two_views(1500)
    model = learn(x[:600], np.r_[y[:12], y[600:1188]], 12, set={})
    for reverse, (given, wanted) in enumerate([(x, y), (y, x)]):
        control = ridge_r2(given[:12], wanted[:12], given[1200:], wanted[1200:])
        outputs = model.translate(given[1200:], reverse=bool(reverse))
        assert r2_score(wanted[1200:], outputs) > control + 0.25
    assert all("without the unpaired rows" in note for note in model.lineage["notes"])


@pytest.mark.parametrize("kind", ["noise", "another population"])
def test_unpaired_rows_that_mislead_cost_next_to_nothing(learn, tmp_path, kind):
    x, y = two_views(700)
    lone = two_views(400, 1)
    if kind == "noise":
        lone = [3 * np.random.default_rng(0).normal(size=side.shape) for side in lone]
    sides = (np.r_[x[:25], lone[0]], np.r_[y[:25], lone[1]])
    auto, paired = (
        r2_score(y[25:], learn(*sides, 25, method, method=method).translate(x[25:]))
        for method in ("auto", "paired")
    )
    assert auto > paired - 0.02
    assert (
        kind != "noise" or "were left out" in bridgecore.load(tmp_path / "auto").lineage["notes"][0]
    )
    assert paired > ridge_r2(x[:25], y[:25], x[25:], y[25:]) - 0.01


@pytest.mark.parametrize("noise", [0.002, 0.05])
def test_thirty_spectra_do_as_well_as_the_best_low_rank_fit(learn, noise):
    rng, grid = np.random.default_rng(0), np.linspace(0, 1, 200)
    peaks, amounts = rng.uniform(0.1, 0.9, (6, 1)), rng.uniform(0.2, 1, (530, 6))
    x, y = (
        amounts @ (gain * np.exp(-(((grid - peaks - shift) / width) ** 2)))
        + rng.normal(0, noise, (530, 200))
        for gain, shift, width in ((1, 0, 0.08), (0.8 + 0.3 * grid, 0.02, 0.1))
    )

    def low_rank(rank):
        axes = PCA(rank).fit(x[:30])
        line = LinearRegression().fit(axes.transform(x[:30]), y[:30])
        return r2_score(y[30:], line.predict(axes.transform(x[30:])))

    ours = r2_score(y[30:], learn(x[:30], y[:30]).translate(x[30:]))
    assert ours >= max(map(low_rank, range(1, 15))) - 1e-3


def test_a_precise_linear_map_is_followed_beyond_the_known_range(learn):
    rng = np.random.default_rng(0)
    x = rng.lognormal(size=(3100, 6))
    y = x @ rng.uniform(size=(6, 4)) ** 4 + rng.normal(0, 0.05, (3100, 4))
    ours = r2_score(y[100:], learn(x[:100], y[:100]).translate(x[100:]))
    assert ours > ridge_r2(x[:100], y[:100], x[100:], y[100:]) - 0.01


@pytest.mark.parametrize("pairs", [25, 600])
def test_the_band_of_draws_holds_the_truth_as_often_as_it_should(learn, pairs):
    x, y = two_views(900)
    model = learn(x[:pairs], y[:pairs])
    for steps in (2, None):
        assert 0.84 < coverage(model, x[600:], y[600:], steps=steps) < 0.93


def test_few_pairs_draw_soundly_whatever_the_network_starts_as(learn):
    x, y = two_views(330)
    model = learn(x[:30], y[:30], set=FORWARD | {"prediction": "clean", "process": "vp"})
    assert 0.84 < coverage(model, x[30:], y[30:]) < 0.93


def test_the_units_of_the_columns_do_not_matter(learn):
    x, y = two_views(1500)
    scores = []
    for units in (1, 10.0 ** np.random.default_rng(0).integers(-6, 7, 30)):
        model = learn(x[:600] * units, np.r_[y[:25], y[600:1175]], 25, str(len(scores)))
        scores.append(r2_score(y[1200:], model.translate(x[1200:] * units)))
    assert scores[1] > scores[0] - 0.03


def test_repeated_measurements_do_not_narrow_the_band(learn):
    """Thirty subjects, ten times each. New subjects err far more than repeats do."""
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(330, 6)), rng.normal(size=(330, 8))
    sides = [side[:30].repeat(10, 0) + rng.normal(0, 0.05, (300, side.shape[1])) for side in (x, y)]
    grouped, plain = (learn(*sides, name=str(group), group=group) for group in (10, None))
    assert coverage(grouped, x[30:], y[30:]) > 0.8
    assert r2_score(y[30:], grouped.translate(x[30:])) > r2_score(y[30:], plain.translate(x[30:]))


def test_draws_keep_two_modes_where_the_estimate_lies_between(learn):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (1200, 2))
    mode = np.c_[1.5 + x[:, 0], np.sin(3 * x[:, 1])]
    y = rng.choice([-1, 1], (1200, 1)) * mode + rng.normal(0, 0.05, (1200, 2))

    def on_a_mode(model):
        draws = model.translate(x[1000:], samples=16)
        gaps = [np.linalg.norm(draws - sign * mode[1000:, None], axis=2) for sign in (1, -1)]
        return [(gap < 0.4).mean() for gap in gaps]

    trained, untrained = (learn(x[:1000], y[:1000], name=str(n), steps=n) for n in (1200, 1))
    assert min(on_a_mode(trained)) > max(0.35, 1.5 * max(on_a_mode(untrained)))
    assert np.abs(trained.translate(x[1000:])).mean() < 0.3


def test_the_bridge_corrects_an_estimate_that_had_no_room_for_all_pairs(learn):
    x = np.random.default_rng(0).uniform(-1, 1, (3500, 2))
    y = np.sin(3 * x) * x[:, ::-1]
    settings = FORWARD | {"estimate.pairs": 200, "estimate.candidates": "linear"}
    long, short = (learn(x[:3000], y[:3000], name=str(n), steps=n, set=settings) for n in (400, 1))
    assert r2_score(y[3000:], long.translate(x[3000:])) > 0.8
    assert r2_score(y[3000:], short.translate(x[3000:])) < 0.2


def test_training_ends_once_it_gains_nothing(learn, cli, tmp_path):
    x, y = two_views(100)
    model = learn(x, y, steps=100_000)
    assert (model.lineage["finished"], model.lineage["steps"] < 3000) == (True, True)
    said = cli("train", tmp_path / "run.h5", "--out", tmp_path / "few", "--rho", 0.2)
    assert "more training gained nothing" in said


def test_the_default_is_the_estimate_and_every_output_keeps_the_bounds(learn):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 3))
    y = np.c_[rng.poisson(np.exp(x[:, 0])), (0.5 + x[:, 1] / 3).clip(0, 1), np.full(400, 7.0)]
    model, far = learn(x, y), 5 * x
    np.testing.assert_array_equal(model.translate(x, seed=1), model.translate(x, steps=1, seed=2))
    draws = model.translate(far, samples=8)
    assert draws[..., 0].std(1).mean() > 0.1
    for outputs in (draws.reshape(-1, 3), model.translate(far)):
        assert (outputs.min(0) >= [0, 0, 7]).all()
        assert (outputs.max(0)[1:] <= [1, 7]).all()


@pytest.mark.parametrize(
    "shapes", [((3, 1), (3, 1)), ((4, 300), (4, 300)), ((60, 1), (60, 400)), ((60, 2100), (60,))]
)
@pytest.mark.parametrize("constant", [None, 0, 1])
def test_odd_shapes_and_constant_sides_give_finite_outputs(learn, shapes, constant):
    sides = [np.random.default_rng(at).normal(size=shape) for at, shape in enumerate(shapes)]
    if constant is not None:
        sides[constant][:] = 5
    model = learn(*sides, max(3, len(sides[0]) // 2), steps=6)
    assert model.translator.estimates
    assert np.isfinite(model.translate(sides[0], samples=2)).all()


@pytest.mark.parametrize(("reverse", "steps"), [(False, 1), (True, 3)])
def test_every_kind_of_predictor_exports(learn, cli, tmp_path, monkeypatch, reverse, steps):
    def evenly(gram):
        return np.full(len(gram), 1 / len(gram))

    monkeypatch.setattr("bridgecore.estimates.weighing.on_simplex", evenly)
    monkeypatch.setattr("bridgecore.training.trainer.clearly_improves", lambda new, old: True)
    x, y = (side[:, :20].astype(np.float32) for side in two_views(200))
    model, inputs = learn(x, y, 60, steps=6, set={}), (y if reverse else x)[:1] + 0.1
    kinds = {record["kind"] for record in pack(model.translator.estimates["target"], "")[0]}
    assert kinds >= {"forest", "interpolation", "similarity", "perceptrons", "constant"}
    flags = ["--out", tmp_path / "m.onnx", "--steps", steps, *["--reverse"] * reverse]
    assert ("noise" in cli("export", tmp_path / "run", *flags)) == (steps > 1)
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    given = {each.name: np.zeros(each.shape, np.float32) for each in session.get_inputs()}
    (output,) = session.run(None, given | {"target" if reverse else "source": inputs})
    gap = np.abs(output - model.translate(inputs, reverse=reverse)).mean()
    assert gap < (1e-4 if steps == 1 else 0.2)


def test_the_report_judges_the_default_output_beside_regressors(array, cli, tmp_path):
    x, y = two_views(1200)
    y[:, 0] *= 1000  # in raw units, this column alone would decide
    data = bridgecore.prepare(
        array("s", x), array("t", y), pairs="rows", out=tmp_path / "d.h5"
    ).path
    good = bridgecore.train(data, tmp_path / "good", rho=0.015, set=FORWARD)
    said = cli("report", tmp_path / "good")
    assert "auto with 16 pairs is ahead of the best control" in said
    assert "is ahead of the pairs alone" in said
    page = (tmp_path / "good/report.html").read_text()
    wanted = ("extra trees", "nearest neighbours", "FOSCTTM", "Coverage", "predicted against true")
    assert all(text in page for text in wanted)
    result = bridgecore.evaluate(good, data)
    np.save(tmp_path / "out.npy", good.translate(x))
    scored = json.loads(cli("score", tmp_path / "out.npy", tmp_path / "t.npy", "--json"))
    assert scored["metrics"]["r2"] == pytest.approx(r2_score(y, good.translate(x)))
    assert f"{result['scores'][1]['r2']:.3f} against" in said

    settings = FORWARD | {"estimate.candidates": "linear"}
    bridgecore.train(data, tmp_path / "plain", method="paired", rho=0.015, set=settings)
    assert "does not beat its control" in cli("report", tmp_path / "plain")


def test_choosing_a_coupling_or_an_anchor_leaves_the_estimate_out(synthetic, refused, tmp_path):
    data = synthetic(rows=600)
    for at, settings in enumerate([{"anchor": "source"}, {"terms.pairs.coupling": "transport"}]):
        model = bridgecore.train(data, tmp_path / str(at), steps=2, set=settings)
        assert not model.translator.estimates
    options = ("--out", tmp_path / "run", "--set", "terms.pairs.coupling=errors")
    assert "needs an estimate" in refused("train", data, *options)


def test_the_quality_benchmark_tabulates_its_cases(refused, tmp_path):
    assert "no .npz" in refused("bench", "--quality", tmp_path)
    x, y = two_views(300)
    np.savez(file := tmp_path / "toy.npz", source=x)
    assert "toy.npz: needs the arrays" in refused("bench", "--quality", tmp_path)
    np.savez(file, source=x, target=y)
    cases = [Case(file, 25, 0, 1), Case(file, 25, 0, 1, "noise"), Case(file, 0, 0, 1)]
    folders = [tmp_path / str(at) for at in range(3)]
    scores = [f.mkdir() or c.measure(f) for c, f in zip(cases, folders, strict=True)]
    means = Means(
        [c._asdict() | {"file": "toy", "scores": s} for c, s in zip(cases, scores, strict=True)]
    )
    assert 0.3 < means("toy", 25, "ridge") < means("toy", 0, "ridge")
    assert f"| 25 | `auto` | {means('toy', 25, 'auto'):.3f} |" in means.page()
    assert "of the gap" in means.page()
