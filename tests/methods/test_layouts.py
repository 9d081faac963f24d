"""UMAP and t-SNE."""

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.manifold import TSNE, trustworthiness
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors, kneighbors_graph

import mfpipe
from mfpipe.datasets import r_squared, swiss_roll
from mfpipe.execution import Job
from mfpipe.execution.local import LocalExecutor
from mfpipe.methods.umap import _likeness
from mfpipe.stages.layout import descent, exchange, force_layout, start
from tests.helpers import embed, interrupted

DIGITS, LABELS = load_digits(return_X_y=True)
both = pytest.mark.parametrize("method", ["umap", "tsne"])


@both
@pytest.mark.parametrize("d", [2, 3])
@pytest.mark.slow
def test_new_digits_land_among_their_kind(method, d):
    result = mfpipe.embed(DIGITS[::2], method=method, n_components=d)
    classifier = KNeighborsClassifier(10).fit(result.embedding[:], LABELS[::2])
    assert classifier.score(result.transform(DIGITS[1::2]), LABELS[1::2]) > 0.95


@pytest.mark.slow
def test_tsne_keeps_neighbours_as_well_as_scikit_learns():
    rows = DIGITS[:700]
    theirs = trustworthiness(rows, TSNE(random_state=0).fit_transform(rows))
    assert trustworthiness(rows, embed(rows, method="tsne")) > theirs - 0.002


def test_umap_has_the_published_curve_and_min_dist_spreads_the_points():
    np.testing.assert_allclose(_likeness(0.1), [1.577, 0.895], atol=2e-3)
    gaps = [
        np.median(NearestNeighbors().fit(embed(DIGITS, method="umap", min_dist=each)).kneighbors()[0])
        for each in (0, 1)
    ]
    assert gaps[1] > 3 * gaps[0]


@pytest.mark.slow
@both
def test_one_seed_gives_one_result_on_any_number_of_threads_and_another_seed_another(method):
    rows = swiss_roll(9000 if method == "tsne" else 30_000)[0]
    found = embed(rows, method=method, n_neighbors=15, workers=1)
    np.testing.assert_array_equal(embed(rows, method=method, n_neighbors=15, workers=3), found)
    assert not np.array_equal(*(embed(rows[:300], method=method, seed=seed) for seed in (0, 1)))


@both
def test_an_optimisation_that_is_cut_off_goes_on_from_its_state(method):
    found, attempts = interrupted(DIGITS[:400], 3, "move", method=method)
    assert attempts == {"umap": 4, "tsne": 6}[method]
    np.testing.assert_array_equal(found, embed(DIGITS[:400], method=method))


def test_tsne_takes_its_perplexity_from_the_rows_within_a_radius():
    assert 15 < mfpipe.embed(swiss_roll(1000)[0], method="tsne", radius=6.0).summary["perplexity"] < 30


@pytest.mark.slow
@both
def test_pieces_stay_apart_and_the_report_warns_of_what_the_picture_cannot_show(method, tmp_path):
    result = mfpipe.embed(np.vstack([DIGITS[:400], DIGITS[:300] + 100]), method=method)
    found, piece = result.embedding[:], result.piece[:]
    assert (piece[NearestNeighbors().fit(found).kneighbors()[1]] == (np.arange(700) >= 400)[:, None]).all()
    result.report("page.html")
    assert "sizes of clusters and the distances between them" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("options", "k"),
    [({"method": "umap"}, 15), ({"method": "umap", "n_neighbors": 12}, 12), ({"method": "tsne", "perplexity": 10}, 30)],
)
def test_each_has_its_own_usual_neighbours(options, k):
    assert mfpipe.embed(DIGITS[:200], **options).settings["n_neighbors"] == k


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"perplexity": 20, "n_neighbors": 10}, "needs more neighbours"),
        ({"n_components": 4}, "at most 3"),
        ({"min_dist": 0.5}, "no effect"),
    ],
)
def test_tsne_refuses_what_it_cannot_do(options, message):
    with pytest.raises(mfpipe.InputError, match=message):
        embed(DIGITS[:200], method="tsne", **options)


@pytest.mark.parametrize("options", [{"method": "umap", "densmap": True}, {"method": "tsne"}], ids=["densmap", "tsne"])
def test_streamed_edges_and_parts_that_change_or_stall_give_the_same_bits(options, monkeypatch):
    rows, options = np.vstack([DIGITS[:700], DIGITS[:30] + 1e-4]), options | {"n_epochs": 15, "block_rows": 150}
    expected, counts, cuts = embed(rows, **options), iter([3, 2, 1, 3]), []
    monkeypatch.setattr(force_layout, "HELD_SHARE", 0)
    monkeypatch.setattr(descent, "FEWEST_PART_EDGES", 100)
    monkeypatch.setattr(descent, "ROUND_TURNS", 4)
    monkeypatch.setattr(LocalExecutor, "count_processes", lambda _: next(counts, 2))
    with monkeypatch.context() as side_by_side:
        side_by_side.setattr(Job, "one_task_to_a_process", lambda _: 1)
        side_by_side.setattr(
            descent, "exchanging", lambda *args: cuts.append(len(args[1])) or exchange.exchanging(*args)
        )
        np.testing.assert_array_equal(embed(rows, workers=3, **options), expected)
    assert cuts == [3, 2, 1, 3]
    monkeypatch.setattr(exchange, "PATIENCE_SECONDS", 0)  # The tasks now run one after another.
    np.testing.assert_array_equal(embed(rows, workers=1, **options), expected)


@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
def test_a_start_from_cells_keeps_the_shape_of_a_sheet(metric, monkeypatch):
    monkeypatch.setattr(start, "MOST_EDGES", 2000)
    rows = np.random.default_rng(0).random((12_000, 2)) * [1.5, 1]
    source = rows if metric == "euclidean" else kneighbors_graph(rows, 10, mode="distance")
    found = embed(source, method="umap", metric=metric, n_neighbors=10, n_epochs=1, learning_rate=1e-6)
    assert r_squared(found, rows) > 0.8
