import pickle
import ssl
import subprocess
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import zarr

import mfpipe
from mfpipe.io import web
from mfpipe.io.files import File
from mfpipe.pipeline import intake
from tests.helpers import embed
from tests.web import web_server

ROWS = np.random.default_rng(0).normal(size=(200, 3)).round(4)
SERVERS = {"ranges": {}, "no ranges": {"ranges": False}, "gzip with no length": {"ranges": False, "packed": True}}


@pytest.fixture(autouse=True)
def files(in_scratch_folder, monkeypatch):
    monkeypatch.setattr(web, "PAUSES", (0, 0))
    np.save("x.npy", ROWS)
    np.savez("x.npz", ROWS)
    pd.DataFrame(ROWS, columns=list("abc")).to_csv("x.csv", index=False)
    pd.DataFrame(ROWS, columns=list("abc")).to_parquet("x.parquet")
    with h5py.File("x.h5", "w") as file:
        file["rows"] = ROWS


def assert_embeds(url):
    np.testing.assert_allclose(embed(url, method="pca", replace=True), embed(ROWS, method="pca"), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("server", SERVERS)
@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.csv", "x.parquet", "x.h5"])
def test_a_url_gives_the_files_result(name, server):
    with web_server(**SERVERS[server]) as host:
        assert_embeds(f"http://{host}/{name}")


def test_zarr_and_a_listed_folder_of_shards_are_read():
    zarr.save_array("x.zarr", ROWS)
    Path("parts").mkdir()
    np.save("parts/1.npy", ROWS[:120]), np.save("parts/2.npy", ROWS[120:])
    with web_server() as host:
        assert_embeds(f"http://{host}/x.zarr")
        assert_embeds(f"http://{host}/parts/")


def test_a_login_and_a_signature_reach_the_server_as_they_are():
    with web_server(login="me:pa/ss@word", query="sig=a%2Fb%3D&v=1") as host:
        assert_embeds(f"http://me:pa/ss@word@{host}/x.npy?sig=a%2Fb%3D&v=1")


def test_https_needs_a_trusted_certificate(monkeypatch):
    subject = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1 -addext keyUsage=digitalSignature,keyCertSign"
    command = f"openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem {subject}"
    subprocess.run(command.split(), check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("cert.pem", "key.pem")
    with web_server(tls=tls) as host:
        with pytest.raises(mfpipe.InputError, match="is not trusted"):
            mfpipe.embed(f"https://{host}/x.npy")
        monkeypatch.setenv("SSL_CERT_FILE", "cert.pem")
        assert_embeds(f"https://{host}/x.npy")


@pytest.mark.parametrize("ranges", [True, False])
def test_a_passing_fault_loses_no_bytes(ranges):
    with web_server(ranges, faults=["cut", "cut", None, 503]) as host, File(f"http://{host}/x.csv").open() as opened:
        assert opened.read() == Path("x.csv").read_bytes()


def test_a_refusal_is_named_and_a_fault_of_the_server_is_not_blamed_on_the_input(monkeypatch):
    monkeypatch.setattr(intake, "FIRST_CONTACT_SECONDS", 0.5)
    with web_server() as host, pytest.raises(mfpipe.InputError, match="does not exist"):
        mfpipe.embed(f"http://{host}/missing.npy")
    with web_server(login="me:word") as host, pytest.raises(mfpipe.InputError, match="permission denied"):
        mfpipe.embed(f"http://{host}/x.npy")
    with web_server(faults=[503] * 99) as host, pytest.raises(ConnectionError, match="HTTP 503"):
        mfpipe.embed(f"http://{host}/x.npy")


@pytest.mark.parametrize("ranges", [True, False])
def test_a_changed_file_is_read_afresh_here_and_on_workers(ranges):
    with web_server(ranges) as host:
        before = File(f"http://{host}/x.npy").stamp()
        np.save("x.npy", -ROWS)
        file = pickle.loads(pickle.dumps(File(f"http://{host}/x.npy")))
        assert file.stamp() != before
        with file.open() as opened:
            assert opened.read() == Path("x.npy").read_bytes()
