"""The kernels of the graph search, against brute force."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from mfpipe.arrays import tiles
from mfpipe.kernels.neighbors.beam_search import N_LINKS, Beams, Effort, Window
from mfpipe.kernels.neighbors.entries import EMPTY, empty_lists, ids_in, merge_lists
from mfpipe.kernels.neighbors.leaves import choose_links, nearest_leaders, search_bucket
from mfpipe.kernels.neighbors.quantizer import Quantizer, decode, encode, encode_queries


def rotated_rows(n, width, dimension=12):
    rng = np.random.default_rng(0)
    rows = 50 + np.tanh(rng.normal(size=(n, dimension)) @ rng.normal(size=(dimension, width)) / 3).astype(np.float32)
    return rows, Quantizer.fit(rows, rng).rotate(rows)


def squares_between(rows):
    return cdist(rows, rows, "sqeuclidean") + np.diag(np.full(len(rows), np.inf))


def squares_in(entries):
    return (entries >> 32).astype(np.int32).view(np.float32)


def share_found(ids, true_ids):
    return (ids[:, :, None] == true_ids[:, None, :]).any(axis=1).mean()


@given(st.integers(0, 99), st.integers(1, 30), st.integers(1, 60))
def test_a_list_holds_the_nearest_distinct_rows_in_order(seed, length, n_offers):
    rng = np.random.default_rng(seed)
    squares, offered = rng.integers(0, 9, 40).astype(np.float32), rng.integers(0, 40, (n_offers, 3))
    lists = empty_lists(2, length)
    merge_lists(np.ones(n_offers, np.int32), squares[offered].view(np.int32).astype(int) << 32 | offered << 1, lists)
    expected = sorted(set(offered.ravel()), key=lambda row: (squares[row], row)) + [-1] * 32
    assert ids_in(lists[1]).tolist() == expected[: lists.shape[1]]
    assert (lists[0] == EMPTY).all()


@pytest.mark.parametrize(("width", "planes"), [(20, 1), (64, 2), (200, 1), (200, 2)])
def test_codes_keep_distances_and_are_within_half_a_step(width, planes):
    rows, rotated = rotated_rows(200, width)
    np.testing.assert_allclose(cdist(rotated, rotated), cdist(rows, rows), atol=1e-4)
    codes = encode(rotated, planes)
    steps = codes.terms[:, 0].copy()
    errors = decode(codes.digits, steps, np.arange(200), rotated.shape[1]) - rotated
    assert 0.49 < np.abs(errors / steps[:, None]).max() < 0.501


@pytest.mark.parametrize("width", [64, 320])
def test_leaders_are_the_nearest_by_angle(width):
    rotated = rotated_rows(500, width)[1]
    angles = cdist(rotated[90:], rotated[:90], "cosine")
    chosen = np.take_along_axis(angles, nearest_leaders(rotated[90:], rotated[:90], 8), axis=1)
    np.testing.assert_allclose(chosen, np.sort(angles)[:, :8], atol=0.02)


@pytest.mark.parametrize(("n", "least"), [(2, 1), (7, 1), (700, 0.95), (3000, 0.65)])
def test_a_bucket_finds_its_rows_nearest_neighbours(n, least):
    rotated = rotated_rows(3000, 128)[1][:n]
    codes, squares, k = encode(rotated, 2), squares_between(rotated), min(8, n - 1)
    lists = search_bucket(codes.digits, codes.terms[:, 0].copy(), 128, np.random.default_rng(0))
    assert share_found(ids_in(lists), np.argsort(squares)[:, :k]) >= least
    np.testing.assert_allclose(squares_in(lists[:, :k]), np.take_along_axis(squares, ids_in(lists[:, :k]), 1), rtol=0.1)
    assert (lists[:, k:] == EMPTY).all()


def test_links_are_the_nearest_then_the_reverse_then_the_rest():
    own, reverse = np.array([[5, 6, 7, 8, -1]], np.int32), np.array([[6, 9, 7, -1, -1, -1]], np.int32)
    assert choose_links(own, reverse, 2).tolist() == [[5, 6, 9, 7, 8, -1]]


@pytest.mark.parametrize(("planes", "tolerance"), [(1, 0.3), (2, 0.03)])
def test_a_beam_reaches_the_true_neighbours_whatever_the_windows(planes, tolerance):
    n, rotated = 1500, rotated_rows(1500, 192)[1]
    codes, squares = encode(rotated, planes), squares_between(rotated)
    links = np.argsort(squares)[:, :N_LINKS].astype(np.int32)
    far_away = np.roll(np.arange(n), 1)[:, None]

    def search(window_rows):
        beams = Beams(encode_queries(rotated), np.arange(n), far_away, Effort(12, 1.1, 40, 16))
        spans = itertools.cycle(tiles(n, window_rows))
        while not beams.have_ended:
            span = next(spans)
            beams.advance(Window(span.start, codes.digits[span], codes.terms[span], links[span]))
        return beams.lists()

    lists = search(n)
    assert share_found(ids_in(lists), links[:, :8]) > 0.98
    np.testing.assert_allclose(squares_in(lists), np.take_along_axis(squares, ids_in(lists), 1), rtol=tolerance)
    np.testing.assert_array_equal(search(170), lists)
