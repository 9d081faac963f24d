"""The guides' own commands, run on small data of the kind that each describes."""

import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.neighbors import KNeighborsClassifier

from mfpipe.datasets import r_squared
from tests.helpers import cli
from tests.servers import background, dask_cluster, started_prefect_server, wait_for

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def blocks(guide, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / f"docs/guides/{guide}.md").read_text(), re.DOTALL)


def arguments(line):
    program, *rest = shlex.split(os.path.expandvars(line))
    assert program == "mfpipe"
    return rest


def follow(block):
    done = [cli(*arguments(line)) for line in block.splitlines()]
    assert not any(each.returncode for each in done), [each.stderr for each in done]
    return done


def test_single_cells():
    rng, kinds = np.random.default_rng(0), np.arange(1500) % 3
    mixtures = rng.dirichlet(np.ones(3), 1500) + np.eye(3)[kinds] / 2
    counts = sp.csr_matrix(rng.poisson(mixtures @ rng.gamma(0.1, 3, (3, 400))), dtype=np.float32)
    obs = pd.DataFrame(
        {"cell_type": pd.Categorical(np.array(["T", "B", "NK"])[kinds])}, [f"c{at}" for at in range(1500)]
    )
    anndata.AnnData(counts, obs).write_h5ad("cells.h5ad")

    assert re.search(r"neighbors +reused", follow(*blocks("single-cell", "sh"))[1].stderr)
    program = blocks("single-cell", "python")[0] + "assert sc.Neighbors(cells).connectivities.nnz > 15 * 1500"
    subprocess.run([sys.executable, "-c", program], check=True, env=os.environ | {"MPLBACKEND": "agg"})

    def accuracy(coordinates):
        return KNeighborsClassifier().fit(coordinates, kinds).score(coordinates, kinds)

    for name in ("umap", "diffusion"):
        found = anndata.read_h5ad(f"{name}.h5ad")
        assert list(found.obs_names) == list(obs.index)
        assert accuracy(found.obsm[f"X_{name}"]) > accuracy(mixtures) - 0.03  # The kinds overlap in the truth too.
        assert Path(f"{name}.png").stat().st_size > 10_000


def test_text_map():
    rng, topic = np.random.default_rng(0), np.arange(900) % 3
    texts = [f"{['rivers', 'violins', 'taxes'][each]} and other things" for each in topic]
    rows = rng.standard_normal((3, 32))[topic] + 0.3 * rng.standard_normal((900, 32))
    pd.DataFrame({"doc_id": range(900), "text": texts, "embedding": list(rows)}).to_parquet("documents.parquet")
    assert "words:   violins" in follow(*blocks("text-map", "sh"))[2].stdout
    assert pd.read_parquet("documents-clustered.parquet").groupby("cluster")["text"].nunique().max() == 1
    assert "<td>taxes" in Path("map.html").read_text()


def test_nightly_embeddings(s3, tmp_path):
    def add_shard(number):
        rows = np.random.default_rng(number).standard_normal((400, 5)) @ np.random.default_rng(0).random((5, 32))
        frame = pd.DataFrame({"doc_id": [f"{number}-{row}" for row in range(400)], "embedding": list(rows)})
        frame.to_parquet(f"s3://bucket/embeddings/part-{number}.parquet")

    def output():
        return pd.read_parquet("s3://bucket/coordinates.parquet", storage_options={"use_listings_cache": False})

    add_shard(1), add_shard(2)
    Path("job.toml").write_text(*blocks("nightly-embeddings", "toml"))
    by_hand, serve = blocks("nightly-embeddings", "sh")
    follow(by_hand)
    fitted = output()
    add_shard(3)
    with started_prefect_server(tmp_path, eager=True) as server:
        soon = arguments(serve.replace("0 2 * * *", "* * * * * *"))
        with background("mfpipe", *soon, env=server.env, log=tmp_path / "serve.log"):
            wait_for(lambda: server.query("flow_runs", flow_runs={"state": {"type": {"any_": ["COMPLETED"]}}}), 300)
    grown = output()
    assert list(grown) == ["doc_id", "umap_1", "umap_2", "novelty"]
    pd.testing.assert_frame_equal(grown[list(fitted)][:800], fitted)
    assert grown["doc_id"][800:].tolist() == [f"3-{row}" for row in range(400)]


def test_frames_on_a_cluster(monkeypatch):
    places = 7 + 14 * np.random.default_rng(0).random((1500, 2))
    across, down = np.exp(-((np.arange(28) - places.T[:, :, None]) ** 2) / 12)
    with h5py.File("frames.h5", "w") as file:
        file["camera/frames"] = (255 * across[:, :, None] * down[:, None, :]).astype(np.uint8)
    with dask_cluster(2, "--no-nanny", "--memory-limit", "2GiB") as client:
        monkeypatch.setenv("SCHEDULER", client.scheduler.address)
        assert re.search(r"neighbors +reused", follow(*blocks("frames-on-a-cluster", "sh"))[1].stderr)
    assert np.load("coordinates.npy").shape == (1500, 2)
    assert r_squared(np.load("coordinates.npy"), places) > 0.99
    assert "No problem was found" in Path("report.html").read_text()


def test_the_option_reference_is_current():
    assert runpy.run_path(ROOT / "docs/make_options.py")["reference"]() == (ROOT / "docs/options.md").read_text()


def test_links_between_pages_lead_somewhere():
    for page in (ROOT / "README.md", ROOT / "deploy/README.md", *ROOT.glob("docs/**/*.md")):
        for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles], (page, anchor)
