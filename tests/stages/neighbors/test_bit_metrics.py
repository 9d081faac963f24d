import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.manifold import trustworthiness

import mfpipe
from mfpipe.errors import InputError
from mfpipe.execution import Monitor
from mfpipe.pipeline.plan import plan
from mfpipe.settings import Settings
from mfpipe.stages.input.partition import SMALL
from mfpipe.store import Store
from tests.helpers import true_recall

METRICS = ["jaccard", "hamming"]
FORMS = {"bool": np.array, "sparse": sp.csr_array, "packed": lambda bits: np.packbits(bits, axis=1)}


def fingerprints(n, n_bits=256, share=0.05):
    """Each bit marks a disc on a torus, and each row is a point. The discs grow along one axis, and so do the sets."""
    rng = np.random.default_rng(0)
    points, centres = rng.random((n, 1, 2), np.float32), rng.random((n_bits, 2), np.float32)
    gaps = np.abs(np.abs(points - centres) - 0.5) - 0.5
    squares = gaps[..., 0] ** 2 + gaps[..., 1] ** 2
    return squares < share / np.pi * (0.5 + points[:, :, 0]) * rng.uniform(0.7, 1.3, squares.shape)


def others(bits, metric):
    return cdist(bits, bits, metric) + np.diag(np.full(len(bits), np.inf))


@pytest.mark.parametrize("share", [0.05, 0.3], ids=["stored sparse", "stored dense"])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("metric", METRICS)
def test_small_graphs_are_scipys_with_empty_rows_and_copies(metric, form, share):
    bits = fingerprints(300, share=share)
    bits[:2], bits[2] = False, bits[3]
    graph, expected = mfpipe.graph(FORMS[form](bits), metric=metric, block_rows=128), others(bits, metric)
    ids, found = graph.indices.reshape(300, -1), graph.data.reshape(300, -1)
    np.testing.assert_allclose(found, np.sort(expected)[:, :12], rtol=1e-6)
    np.testing.assert_allclose(found, np.take_along_axis(expected, ids, axis=1), rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("metric", "share"), [("jaccard", 0.05), ("jaccard", 0.3), ("hamming", 0.05)])
def test_recall_holds_on_packed_bits(metric, share):
    bits = fingerprints(11_000, share=share) ^ (np.random.default_rng(1).random((11_000, 256)) < 0.01)
    packed = np.packbits(bits, axis=1)
    assert len(np.unique(packed, axis=0)) > SMALL
    assert true_recall(bits, mfpipe.graph(packed, metric=metric), metric, 60) >= 0.95


@pytest.mark.parametrize(("metric", "radius"), [("jaccard", 0.4), ("jaccard", 2.5), ("hamming", 6 / 256)])
def test_a_radius_is_in_scipys_units_and_includes_its_edge(metric, radius):
    bits = fingerprints(300)
    graph = mfpipe.graph(bits, metric=metric, radius=radius)
    graph.data[:] = 1
    np.testing.assert_array_equal(graph.toarray(), others(bits, metric) <= radius + 1e-15)


def test_jaccard_takes_any_value_but_zero_as_true():
    bits = fingerprints(200)
    counts = bits * np.random.default_rng(0).integers(1, 9, bits.shape)
    for rows in (-counts, sp.csr_array(counts.astype(np.uint8))):
        assert true_recall(counts, mfpipe.graph(rows, metric="jaccard"), "jaccard") == 1


def test_packed_bits_are_noted_and_stay_packed_through_a_stream():
    bits = fingerprints(200)
    np.savez("bits.npz", bits=np.packbits(bits, axis=1))
    notes = mfpipe.embed("bits.npz", metric="jaccard").summary["notes"]
    assert any("packed bits, 256 to a row" in note for note in notes)
    assert true_recall(bits, mfpipe.graph("bits.npz", metric="jaccard"), "jaccard") == 1


@pytest.mark.parametrize("share", [0.05, 0.3])
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.filterwarnings("ignore:The new rows have drifted")
def test_new_rows_are_read_as_the_fit_read_its_own(metric, share):
    packed = np.packbits(fingerprints(400, share=share), axis=1)
    packed[0] &= 1  # Alone, this row would not look packed.
    result = mfpipe.embed(packed, metric=metric)
    coordinates = result.to_numpy()
    assert sp.issparse(result.fitted_rows()) == (share < 0.1)
    np.testing.assert_allclose(result.transform(packed[:1]), coordinates[:1], atol=1e-9)
    np.testing.assert_allclose(result.transform(packed.astype(float)), coordinates, atol=1e-9)
    assert (result.inverse_transform(coordinates) == packed).all(axis=1).mean() > 0.95
    with pytest.raises(InputError, match="fitted on packed bits"):
        result.transform(packed + 0.5)


@pytest.mark.parametrize("metric", METRICS)
def test_classical_mds_keeps_the_documented_lengths(metric):
    bits = fingerprints(40, share=0.3)
    found = mfpipe.embed(bits, metric=metric, method="classical-mds", n_components=39, n_landmarks="all").to_numpy()
    given = pdist(bits, metric)
    squares = 2 * given / (2 - given) if metric == "jaccard" else 256 * given
    np.testing.assert_allclose(pdist(found) ** 2, squares, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.05, 0.3])
def test_scores_rank_by_jaccard(share):
    bits = fingerprints(400, 2048, share)  # So wide that few distances tie.
    result = mfpipe.embed(bits, metric="jaccard")
    distances = squareform(pdist(bits, "jaccard"))
    expected = trustworthiness(distances, result.to_numpy(), n_neighbors=12, metric="precomputed")
    assert result.evaluate()["trustworthiness"] == pytest.approx(expected, abs=0.005)


def test_an_estimator_takes_packed_bits():
    bits = fingerprints(300)
    model = mfpipe.Isomap(metric="jaccard").fit(np.packbits(bits, axis=1))
    np.testing.assert_allclose(model.embedding_, mfpipe.embed(bits, metric="jaccard").to_numpy(), atol=1e-5)
    np.testing.assert_allclose(model.nbrs_.kneighbors()[0], np.sort(others(bits, "jaccard"))[:, :12])


def test_a_plan_counts_the_unpacked_rows():
    def disk(share, metric):
        np.save("bits.npy", np.packbits(np.random.default_rng(0).random((1000, 2048)) < share, axis=1))
        stages = plan("bits.npy", Store.at("mfpipe.zarr"), Settings.parse({"metric": metric}), Monitor())["stages"]
        return next(stage["disk_bytes"] for stage in stages if stage["name"] == "partition")

    assert disk(0.5, "hamming") >= 1000 * 2048 * 4
    assert disk(0.02, "jaccard") < 1000 * 500


@pytest.mark.parametrize(
    ("scale", "options", "message"),
    [
        (3, {"metric": "hamming"}, "holds the value 3, but .* needs 0 and 1"),
        (1, {"metric": "hamming", "pca": 5}, "compares bits"),
        (1, {"metric": "jaccard", "method": "pca"}, "PCA has no jaccard metric"),
    ],
)
def test_what_has_no_meaning_is_refused(scale, options, message):
    with pytest.raises(InputError, match=message):
        mfpipe.embed(scale * fingerprints(100), **options)
