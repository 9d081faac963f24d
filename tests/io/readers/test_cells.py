"""10x, loom, Matrix Market and AnnData objects."""

import gzip
import pickle
import subprocess
import sys
from pathlib import Path

import anndata
import h5py
import hdf5plugin
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from mfpipe.errors import InputError
from mfpipe.io import lines, table
from mfpipe.io.genes import unique_names
from mfpipe.io.labels import read_labels
from mfpipe.io.readers import loom
from mfpipe.settings import InputOptions
from tests.io.reading import streamed, taken

pytestmark = pytest.mark.filterwarnings("ignore:::anndata", "ignore:Variable names", "ignore:Suffix used")

COUNTS = np.random.default_rng(0).poisson(0.8, (30, 6))
BARCODES = [f"ACGT{cell}-1" for cell in range(30)]
GENES = ["CD3", "MT-1", "CD3", "NA", "CD19", "CD3_ab"]
UNIQUE = ["CD3", "MT-1", "CD3-1", "NA", "CD19", "CD3_ab"]
TYPES = ["Gene Expression"] * 5 + ["Antibody Capture"]
KINDS = ["t", "b", "nk"] * 10


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(lines, "PIECE_BYTES", 200)
    monkeypatch.setattr(table, "BATCH_VALUES", 20)


def tenx_folder(start, version=3, counts=COUNTS, barcodes=BARCODES):
    Path(f"{start}x").parent.mkdir(parents=True, exist_ok=True)
    scipy.io.mmwrite("made.mtx", sp.coo_array(counts).T)
    features = [f"ENSG{at}\t{gene}" + (f"\t{TYPES[at]}" if version == 3 else "") for at, gene in enumerate(GENES)]
    texts = {"matrix.mtx": Path("made.mtx").read_text(), "barcodes.tsv": "\n".join(barcodes) + "\n"}
    texts["features.tsv" if version == 3 else "genes.tsv"] = "\n".join(features) + "\n"
    for name, text in texts.items():
        with gzip.open(f"{start}{name}.gz", "wt") if version == 3 else open(f"{start}{name}", "w") as file:
            file.write(text)


def tenx_hdf5(version=3, groups=("matrix",)):
    matrix = sp.csr_array(COUNTS)
    parts = {part: getattr(matrix, part) for part in ("data", "indices", "indptr")}
    parts |= {"shape": np.array(COUNTS.shape[::-1]), "barcodes": np.array(BARCODES, "S")}
    names = {"features/name": GENES, "features/feature_type": TYPES} if version == 3 else {"gene_names": GENES}
    with h5py.File("x.h5", "w") as file:
        for group in groups:
            for name, values in (parts | {name: np.array(each, "S") for name, each in names.items()}).items():
                file.create_dataset(f"{group}/{name}", data=values, compression="gzip")


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("source", ["in", "in/GSM1_matrix.mtx*", "x.h5"])
def test_10x_gives_the_genes_of_each_barcode(source, version):
    tenx_folder("in/GSM1_", version)
    tenx_hdf5(version, ["matrix" if version == 3 else "hg19"])
    found, n_genes = streamed(source), 5 if version == 3 else 6
    np.testing.assert_array_equal(found.rows, COUNTS[:, :n_genes])
    assert (found.ids, found.columns) == (BARCODES, UNIQUE[:n_genes])
    assert sp.issparse(found.stored) and found.layout.holds_genes
    assert ["1 Antibody Capture" in note for note in found.notes] == ([True] if version == 3 else [])
    np.testing.assert_array_equal(streamed(source, columns="CD19,CD3-1").rows, COUNTS[:, [4, 2]])
    with pytest.raises(InputError, match="--transpose has no meaning"):
        streamed(source, transpose=True)


@pytest.mark.parametrize("source", ["in", "in/s*", "in/*/matrix.mtx.gz"])
def test_10x_folders_are_shards(source):
    tenx_folder("in/s2/", counts=COUNTS[:10], barcodes=BARCODES[:10])
    tenx_folder("in/s10/", counts=COUNTS[10:], barcodes=BARCODES[10:])
    Path("in/s2/metadata.csv").write_text("a,b\n1,2\n")
    found = streamed(source)
    assert (found.rows.tolist(), found.ids) == (COUNTS[:, :5].tolist(), BARCODES)


def test_new_barcodes_are_parsed_again():
    tenx_folder("in/", 2)
    assert taken("in", columns="CD3,NA").ids == BARCODES
    Path("in/barcodes.tsv").write_text("\n".join(BARCODES[::-1]))
    assert taken("in", columns="CD3,NA").ids == BARCODES[::-1]


def test_faults_of_10x_folders():
    tenx_folder("in/", barcodes=BARCODES[1:])
    with pytest.raises(InputError, match=r"barcodes.tsv.gz is corrupt.* 29 lines, where .* needs 30"):
        streamed("in")
    tenx_folder("in/")
    Path("in/matrix.mtx.gz").write_bytes(Path("in/matrix.mtx.gz").read_bytes()[:-30])
    with pytest.raises(InputError, match=r"matrix.mtx.gz is truncated.* at byte"):
        streamed("in")
    Path("in/features.tsv.gz").unlink()
    with pytest.raises(InputError, match=r"no features\.tsv\.gz"):
        streamed("in")
    tenx_folder("outs/raw_feature_bc_matrix/")
    tenx_folder("outs/filtered_feature_bc_matrix/")
    with pytest.raises(InputError, match="both Cell Ranger's raw and filtered"):
        streamed("outs")


def test_faults_of_10x_hdf5():
    tenx_hdf5(2, ["hg19", "mm10"])
    with pytest.raises(InputError, match='--key with one of: "hg19", "mm10"'):
        streamed("x.h5")
    with h5py.File("x.h5", "r+") as file:
        file["hg19/indices"][0] = 6
    with pytest.raises(InputError, match=r"x.h5\[hg19\] is corrupt.* in cells 0 to"):
        streamed("x.h5", key="hg19")
    np.testing.assert_array_equal(streamed("x.h5", key="mm10").rows, COUNTS)


@given(st.lists(st.sampled_from(["a", "a-1", "a-2", "a-1-1", "b"]), min_size=1, max_size=9))
def test_names_are_made_unique_as_in_anndata(names):
    assert unique_names(names) == anndata.utils.make_index_unique(pd.Index(names)).tolist()


@given(
    seed=st.integers(0, 99),
    symmetry=st.sampled_from(["general", "symmetric", "skew-symmetric"]),
    form=st.sampled_from(["real", "pattern", "array"]),
    space=st.sampled_from([" ", "\t", "   "]),
    transpose=st.booleans(),
)
def test_matrix_market_agrees_with_scipy(seed, symmetry, form, space, transpose):
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(7, 7)) * (rng.random((7, 7)) < 0.4)
    matrix = {"general": matrix[:, :5], "symmetric": matrix + matrix.T, "skew-symmetric": matrix - matrix.T}[symmetry]
    field = "pattern" if form == "pattern" else "real"
    scipy.io.mmwrite("x.mtx", matrix if form == "array" else sp.coo_array(matrix), field=field, symmetry=symmetry)
    expected = sp.coo_array(scipy.io.mmread("x.mtx", spmatrix=False)).toarray()
    text = Path("x.mtx").read_text().splitlines()
    body = text[3:] if form == "array" else rng.permutation(text[3:])
    Path("x.mtx").write_text("\r\n".join([*text[:3], *(line.replace(" ", space) for line in body), "", ""]))
    found = streamed("x.mtx", transpose=transpose)
    np.testing.assert_array_equal(found.rows, expected.T if transpose else expected)
    assert sp.issparse(found.stored) == (form != "array") and not found.layout.holds_genes


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        ("", "ends after 60 of the 61 entries"),
        ("1 1 1\n1 2 1\n", "more than the 61 entries"),
        ("1 1", 'line 63 is "1 1"'),
        ("1 1 2,5\n", 'line 63 is "1 1 2,5"'),
        ("\n0 1 1\n", "line 64 has an entry outside"),
        ("1 4 1\n", "line 63 has an entry outside"),
    ],
)
def test_damaged_matrix_market_is_placed(last, cause):
    Path("x.mtx").write_text("%%MatrixMarket matrix coordinate real general\n3 3 61\n" + "2 2 1\n" * 60 + last)
    with pytest.raises(InputError, match=cause):
        streamed("x.mtx")


@pytest.mark.parametrize("chunks", [None, (4, 4), (1, 30)])
def test_cells_are_the_columns_of_loom(chunks, monkeypatch):
    monkeypatch.setattr(loom, "TALL_VALUES", 100)
    monkeypatch.setattr(loom, "PIECE_VALUES", 50)
    with h5py.File("x.loom", "w") as file:
        file.create_dataset("matrix", data=COUNTS.T, chunks=chunks)
        file.update({"layers/spliced": 2 * COUNTS.T, "row_attrs/Gene": GENES, "row_attrs/highly_variable": [0, 1] * 3})
        file.update({"col_attrs/CellID": BARCODES, "col_attrs/kind": KINDS, "col_attrs/X_pca": COUNTS[:, :2]})
    found = streamed("x.loom", keep="kind")
    assert (found.rows.tolist(), found.ids, found.columns) == (COUNTS.tolist(), BARCODES, UNIQUE)
    assert found.texts == {"kind": KINDS} and found.layout.holds_genes and found.layout.highly_variable == [1, 3, 5]
    np.testing.assert_array_equal(streamed("x.loom", key="spliced").rows, 2 * COUNTS)
    np.testing.assert_array_equal(streamed("x.loom", key="col_attrs/X_pca").rows, COUNTS[:, :2])
    assert np.concatenate(list(read_labels("x.loom", "kind", InputOptions()))).tolist() == KINDS
    with pytest.raises(InputError, match=r'no column "type".*"kind"'):
        streamed("x.loom", keep="type")


@pytest.mark.parametrize("form", ["memory", "view", "backed", "file"])
@pytest.mark.parametrize("matrix", [np.array, sp.csr_matrix])
def test_anndata_object_is_read_as_its_file_is(form, matrix):
    obs = pd.DataFrame({"kind": pd.Categorical([None, *KINDS[1:]]), "depth": COUNTS.sum(axis=1)}, index=BARCODES)
    var = pd.DataFrame({"highly_variable": [False, True] * 3}, index=UNIQUE)
    adata = anndata.AnnData(matrix(COUNTS), obs, var, obsm={"X_pca": COUNTS[:, :2] / 2}, layers={"twice": 2 * COUNTS})
    adata.raw = adata[:, :3].copy()
    adata.write_h5ad("x.h5ad")
    source = {"memory": adata, "view": adata[:30], "file": "x.h5ad"}.get(form)
    source = anndata.read_h5ad("x.h5ad", backed="r") if source is None else source
    found = streamed(source, keep="kind,depth")
    assert (found.rows.tolist(), found.ids, found.columns) == (COUNTS.tolist(), BARCODES, UNIQUE)
    assert found.texts == {"kind": ["", *KINDS[1:]], "depth": list(map(str, obs["depth"]))}
    assert found.layout.text_columns == {"kind": None, "depth": "int64"}
    assert found.layout.holds_genes and found.layout.highly_variable == [1, 3, 5]
    assert sp.issparse(found.stored) == (found.layout.values_per_row is not None) == (matrix is sp.csr_matrix)
    for key, expected in {"X_pca": COUNTS[:, :2] / 2, "layers/twice": 2 * COUNTS, "raw/X": COUNTS[:, :3]}.items():
        found = streamed(source, key=key)
        assert found.rows.tolist() == expected.tolist() and found.layout.holds_genes == (key != "X_pca")
    assert np.concatenate(list(read_labels(source, "kind", InputOptions()))).tolist() == ["", *KINDS[1:]]
    with pytest.raises(InputError, match=r'no array "umap".* obsm/X_pca'):
        streamed(source, key="umap")


@pytest.mark.parametrize("plugin", [hdf5plugin.Zstd, hdf5plugin.Blosc, hdf5plugin.LZ4, hdf5plugin.Bitshuffle])
def test_hdf5_plugins_are_read(plugin):
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", data=COUNTS, compression=plugin())
    np.testing.assert_array_equal(streamed("x.h5").rows, COUNTS)


@pytest.mark.slow
def test_a_worker_loads_the_hdf5_plugins_itself():
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", data=COUNTS, compression=hdf5plugin.Zstd())
    worker = "import pickle, sys; print(pickle.load(sys.stdin.buffer).read(0, 30).sum())"
    ran = subprocess.run(
        [sys.executable, "-c", worker], input=pickle.dumps(streamed("x.h5").layout), capture_output=True
    )
    assert ran.stdout.strip() == str(COUNTS.sum()).encode()


def test_missing_plugins_are_named_with_their_install_line(monkeypatch):
    with h5py.File("x.h5", "w") as file:
        packed = file.create_dataset("x", (2, 2), "f8", chunks=(2, 2), compression=32999, allow_unknown_filter=True)
        packed.id.write_direct_chunk((0, 0), b"packed")
    monkeypatch.setitem(sys.modules, "hdf5plugin", None)
    with pytest.raises(InputError, match=r'pip install "mfpipe\[hdf5\]"'):
        streamed("x.h5")
