"""Data as it really comes must give the right answer under the defaults."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.stats import spearmanr
from sklearn.datasets import make_blobs

import mfpipe
from mfpipe.datasets import r_squared, swiss_roll
from tests.helpers import GRAPH_METHODS, disparity, embed

every_method = pytest.mark.parametrize("method", GRAPH_METHODS)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.slow
@every_method
@pytest.mark.parametrize(("scale", "offset"), [(1, 1e9), (1e-30, 0), (1e-200, 0), (1e200, 0), (1e25, 1e31)])
def test_origin_and_units_change_only_the_scale(method, roll, scale, offset):
    moved = embed(roll[0].astype(float) * scale + offset, method=method)
    assert disparity(moved / np.abs(moved).max(), embed(roll[0], method=method)) < 1e-6


@pytest.mark.slow
@every_method
@pytest.mark.parametrize("extra", ["zeros", "tripled nearly", "twenty times nearly", "one row nearly"])
def test_copies_and_near_copies_leave_the_others_alone(method, roll, rng, extra):
    rows = roll[0].astype(float)
    more = {
        "zeros": np.zeros((500, 3)),
        "tripled nearly": np.tile(rows, (2, 1)) + 1e-4 * rng.normal(size=(6000, 3)),
        "twenty times nearly": np.tile(rows, (19, 1)) + 1e-7 * rng.normal(size=(57_000, 3)),
        "one row nearly": rows[7] + 1e-6 * rng.normal(size=(600, 3)),
    }[extra]
    found = embed(np.concatenate([rows, more]), method=method)
    assert np.isfinite(found).all()
    assert disparity(found[:3000], embed(rows, method=method)) < 1e-4
    if extra == "tripled nearly":
        np.testing.assert_allclose(found[3000:6000], found[:3000], atol=0.02 * found.std())


@pytest.mark.parametrize("reg", ["auto", 1e-3])
@pytest.mark.parametrize("spread", [0.02, 0.1])
def test_closed_groups_do_not_collapse_lle(roll, rng, reg, spread):
    rows, truth = roll
    groups = np.repeat(rows[:8], 25, axis=0) + spread * rng.normal(size=(200, 3))
    found = embed(np.concatenate([rows, groups]), method="lle", reg=reg)[:3000]
    assert r_squared(found, truth[:, :1]) > 0.95
    if reg == "auto":  # The textbook ridge does not recover the height even without the groups.
        assert r_squared(found, truth) > 0.9
    assert (np.subtract(*np.quantile(found, [0.75, 0.25], axis=0)) > 0.5 * found.std(axis=0)).all()


def test_closed_groups_do_not_collapse_lle_in_many_dimensions(rng):
    rows = np.tanh((rng.random((4000, 8)) * [6, 4, 1, 1, 1, 1, 1, 1]) @ rng.normal(size=(8, 50)) / 6)
    groups = np.repeat(rows[:8], 25, axis=0) + 0.002 * rng.normal(size=(200, 50))
    assert r_squared(embed(np.concatenate([rows, groups]), method="lle")[:4000], embed(rows, method="lle")) > 0.9


@pytest.fixture(scope="module")
def scattered():
    """Three rolls, an island of 30 and two lone outliers, shuffled. Labels 0 to 2 are the rolls."""
    rng = np.random.default_rng(0)
    rolls = [swiss_roll(n, seed=n) for n in (4000, 3000, 2000)]
    rows = [rows + 100 * number for number, (rows, _) in enumerate(rolls)]
    rows += [rng.normal(size=(30, 3)) - 60, np.array([[500.0, 0, 0], [0, -900, 0]])]
    labels = np.repeat(np.arange(5), [len(part) for part in rows])
    truth = np.concatenate([*(truth for _, truth in rolls), np.zeros((32, 2))])
    order = rng.permutation(len(labels))
    return np.concatenate(rows)[order], truth[order], labels[order]


@every_method
@pytest.mark.slow
def test_each_piece_has_its_own_shape_and_place_and_lone_rows_lie_outside(method, scattered):
    rows, truth, labels = scattered
    result = mfpipe.embed(rows, method=method)
    found = result.embedding[:]
    assert result.summary["n_pieces"] == 4
    assert np.isfinite(found).all()
    np.testing.assert_array_equal(result.piece[:][labels < 3], labels[labels < 3])
    boxes = [(found[labels == piece].min(axis=0), found[labels == piece].max(axis=0)) for piece in range(4)]
    for piece, (low, high) in enumerate(boxes):
        if piece < 3:
            assert r_squared(found[labels == piece], truth[labels == piece, : 2 if method == "isomap" else 1]) >= 0.95
        assert ((found[labels == 4] < low) | (found[labels == 4] > high)).any(axis=1).all()
        assert all((high < other[0]).any() or (low > other[1]).any() for other in boxes[:piece])


@pytest.mark.slow
@every_method
def test_the_alternatives_to_keeping_every_piece(method, scattered, roll):
    rows, _, labels = scattered
    placed = np.isfinite(embed(rows, method=method, disconnected="largest")).all(axis=1)
    np.testing.assert_array_equal(placed[labels < 4], labels[labels < 4] == 0)
    with pytest.raises(mfpipe.InputError, match=r"4 pieces, of 4,000, 3,000, 2,000, \d\d rows"):
        embed(rows, method=method, disconnected="error")
    assert np.isfinite(embed(np.vstack([roll[0], [99, 0, 0]]), method=method, disconnected="error")).all()


@every_method
@pytest.mark.slow
def test_many_small_clusters_are_all_pieces(method, rng):
    rows = np.repeat(30 * rng.normal(size=(60, 5)), 90, axis=0) + rng.normal(size=(5400, 5))
    result = mfpipe.embed(rows, method=method)
    assert result.summary["n_pieces"] == 60
    assert np.isfinite(result.embedding[:]).all()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("n_columns", "share"), [(3, 0.005), (3, 0.01), (32, 0.005)])
def test_strays_make_no_short_circuit(seed, n_columns, share):
    rows, truth = swiss_roll(20_000, n_columns, seed=seed)
    strays = np.random.default_rng(seed).uniform(rows.min(axis=0), rows.max(axis=0), (int(20_000 * share), n_columns))
    found = embed(np.concatenate([rows, strays]))
    assert np.isfinite(found).all()
    assert r_squared(found[:20_000], truth) >= 0.98


@pytest.mark.parametrize("shape", ["step", "stripes", "slope"])
@pytest.mark.slow
def test_tenfold_changes_of_density_are_not_taken_for_strays(shape, rng):
    rows, truth = swiss_roll(40_000)
    arc = (truth[:, 0] - truth[:, 0].min()) / np.ptp(truth[:, 0])
    density = {"step": np.where(arc < 0.5, 1, 0.1), "stripes": np.where(arc * 8 % 2 < 1, 0.1, 1), "slope": 0.1**arc}
    kept = rng.random(len(rows)) < density[shape]
    result = mfpipe.embed(rows[kept])
    assert result.summary["n_pieces"] == 1
    assert result.summary["n_attached"] < 0.005 * kept.sum()
    assert r_squared(result.embedding[:], truth[kept]) >= 0.99


@pytest.mark.parametrize("n_landmarks", [256, "all"])
def test_a_ring_uses_no_negative_eigenvalue(n_landmarks):
    angles = np.linspace(0, 2 * np.pi, 600, endpoint=False)
    found = embed(np.column_stack([np.cos(angles), np.sin(angles)]), n_components=3, n_landmarks=n_landmarks)
    # Along a ring, the kernel's eigenvalues are positive for odd harmonics and negative for even ones.
    power = np.abs(np.fft.rfft(found, axis=0)) ** 2
    assert power.argmax(axis=0).tolist() == [1, 1, 3]


@pytest.mark.slow
@every_method
@pytest.mark.parametrize("form", [np.array, sp.csr_array])
def test_skipped_rows_keep_their_places(method, roll, form):
    rows, bad = roll[0].copy(), [0, 1500, 2999]
    rows[bad] = [np.nan, 1, 1], [1, np.inf, 1], [0, 0, 0]
    with pytest.raises(mfpipe.InputError, match=r"row 0, column 0 is NaN or empty \(3 such rows\)"):
        embed(form(rows), method=method, metric="cosine")
    with pytest.raises(mfpipe.InputError, match="row 999 is all zeros"):
        embed(form(rows[2000:]), method=method, metric="cosine")
    found = embed(form(rows), method=method, invalid="skip")
    assert np.flatnonzero(np.isnan(found).any(axis=1)).tolist() == bad[:2]
    assert disparity(np.delete(found, bad[:2], axis=0), embed(np.delete(rows, bad[:2], axis=0), method=method)) < 1e-3


@every_method
@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (np.empty((0, 3)), "no rows"),
        (np.ones((1, 3)), "1 usable row,"),
        (np.ones((5000, 30)), "All 5,000 rows are equal"),
        (np.zeros((50, 3)), "All 50 rows are equal"),
        (np.eye(12), "12 usable rows, too few for 12 neighbours"),
        (np.tile(np.eye(5), (9, 1)), "Only 5 of the 45 rows are distinct"),
        (np.vstack([np.eye(50), np.full(50, 9.97e36)]), "row 50, column 0 is 9.97e.36"),
    ],
)
def test_nothing_to_embed_is_refused_with_its_cause(method, rows, cause):
    with pytest.raises(mfpipe.InputError, match=cause):
        embed(rows, method=method)


@pytest.mark.slow
@every_method
@pytest.mark.parametrize("sampling", ["even", "random"])
def test_a_curve_is_one_piece_in_order(method, sampling, rng):
    along = np.linspace(0, 10, 3000) if sampling == "even" else rng.uniform(0, 10, 15_000)
    result = mfpipe.embed(np.column_stack([np.cos(along), np.sin(along), along / 3]), method=method, n_components=1)
    assert result.summary["n_pieces"] == 1
    in_order = abs(spearmanr(result.embedding[:, 0], along)[0]) > 0.99
    if sampling == "random" and method in ("ltsa", "hessian-lle", "modified-lle") and not in_order:
        assert "do not pin the axes down" in result.summary["findings"][0]  # A kink costs them less than rounding.
    else:
        assert in_order


def test_curves_side_by_side_are_not_bridged():
    along = np.linspace(0, 1, 2000)
    assert mfpipe.embed(np.column_stack([np.tile(along, 2), np.repeat([0, 0.008], 2000)])).summary["n_pieces"] == 2


def test_small_clusters_beside_a_modest_one_stand_apart():
    assert mfpipe.embed(make_blobs([1000, 80, 80, 80], n_features=10, random_state=0)[0]).summary["n_pieces"] == 4
