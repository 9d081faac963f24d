from pathlib import Path

import dask.array
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp
import zarr

from mfpipe.errors import InputError
from mfpipe.io import table
from mfpipe.io.labels import read_labels
from mfpipe.io.readers import text
from mfpipe.io.sources import open_like
from mfpipe.settings import InputOptions
from tests.io.reading import streamed, taken

X = np.random.default_rng(0).poisson(2, (25, 14)).astype(float)  # Cells by genes.
CELLS, GENES = [f"cell{at}" for at in range(25)], [f"gene{at}" for at in range(14)]
STORED = pd.DataFrame(X.T, GENES, CELLS)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(text, "PIECE_BYTES", 300)
    monkeypatch.setattr(table, "BATCH_VALUES", 20)


def hdf5(path):
    with h5py.File(path, "w") as file:
        file.update({"x": X.T, "cells": CELLS})


NAMED = {
    "x.csv": STORED.to_csv,
    "x.tsv.gz": lambda path: STORED.astype(int).to_csv(path, sep="\t", index_label=False),
    "x.parquet": STORED.to_parquet,
    "x.xlsx": STORED.to_excel,
    "frame": lambda _: STORED,
}
UNNAMED = {
    "x.txt": lambda path: np.savetxt(path, X.T),
    "x.npy": lambda path: np.save(path, X.T),
    "x.npz": lambda path: sp.save_npz(path, sp.csr_array(X.T)),
    "x.mtx": lambda path: scipy.io.mmwrite(path, sp.coo_array(X.T)),
    "x.h5": hdf5,
    "x.zarr": lambda path: zarr.create_array(path, data=X.T, chunks=(4, 4)),
    "array": lambda _: X.T,
    "lists": lambda _: X.T.tolist(),
    "sparse": lambda _: sp.csr_array(X.T),
    "dask": lambda _: dask.array.from_array(X.T, chunks=9),
}


@pytest.mark.parametrize("name", NAMED | UNNAMED)
def test_columns_become_rows(name):
    made = (NAMED | UNNAMED)[name](name)
    source = name if "." in name else made
    found = streamed(source, transpose=True)
    assert (found.rows.tolist(), found.ids, found.columns) == (
        X.tolist(),
        *((CELLS, GENES) if name in NAMED else (None, None)),
    )
    assert sp.issparse(found.stored) == (name in ("x.npz", "x.mtx", "sparse"))
    found = streamed(source, transpose=True, columns="gene5,gene2" if name in NAMED else "5,2")
    np.testing.assert_array_equal(found.rows, X[:, [5, 2]])


def test_genes_may_repeat_and_shards_hold_more_cells():
    Path("in").mkdir()
    for part, cells in enumerate([CELLS[:9], CELLS[9:]]):
        STORED[cells].rename(index={"gene3": "gene0"}).to_csv(f"in/{part}.csv", index_label="symbol")
    found = streamed("in", transpose=True)
    assert (found.rows.tolist(), found.ids, found.columns[3]) == (X.tolist(), CELLS, "gene0-1")


def test_each_way_round_is_parsed_for_itself():
    scipy.io.mmwrite("x.mtx", sp.coo_array(X[:14]))
    for transpose in (False, True):
        np.testing.assert_array_equal(taken("x.mtx", transpose=transpose).rows, X[:14].T if transpose else X[:14])


def test_labels_are_a_row_or_an_array_beside_it():
    STORED.to_csv("x.csv")
    hdf5("x.h5")
    reading = InputOptions(transpose=True)
    assert np.concatenate(list(read_labels("x.csv", "gene0", reading))).tolist() == [f"{each:g}" for each in X[:, 0]]
    assert streamed("x.csv", transpose=True, labels="gene0").columns == GENES[1:]
    assert np.concatenate(list(read_labels("x.h5", "cells", reading))).tolist() == CELLS
    assert streamed("x.h5", transpose=True, keep="cells").texts == {"cells": CELLS}


def test_faults_are_placed():
    faulty = STORED.astype(object)
    faulty.loc["gene9", "cell20"] = "oops"
    faulty.to_csv("x.csv")
    with pytest.raises(InputError, match='row 20, column "gene9" holds "oops"'):
        taken("x.csv", transpose=True)
    Path("x.csv").write_text(STORED.to_csv()[:-30])
    with pytest.raises(InputError, match=r"x.csv: line 15 has \d+ cells"):
        streamed("x.csv", transpose=True)


def test_new_rows_lie_as_the_fitted_ones_unless_names_or_options_say_otherwise():
    STORED.to_csv("x.csv")
    STORED.T.to_csv("rows.csv")
    Path("x.vec").write_text("1 2\na 1 2\n")
    like = {"transpose": True, "columns": GENES, "id_column": "sample"}
    for source in ("x.csv", "rows.csv", STORED, STORED.T):
        assert open_like(source, InputOptions(), like).first.columns == GENES
    assert open_like(X.T, InputOptions(), like).first.n_rows == 25
    assert open_like(X, InputOptions(transpose=False), like).first.n_rows == 25
    assert open_like("x.vec", InputOptions(), like).first.n_columns == 2
