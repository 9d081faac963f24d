"""A real S3 server behind a proxy that drops connections and gives the answers that moto never does."""

import time
import uuid

import fsspec
import numpy as np
import pytest
from s3fs import S3FileSystem

import mfpipe
from mfpipe.pipeline import maintenance
from mfpipe.store import Store, lease, patience
from mfpipe.store.lease import Lease
from tests.helpers import embed
from tests.proxy import proxy_to
from tests.servers import wait_for

pytestmark = pytest.mark.slow


def refusal(status, code):
    return status, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()


@pytest.fixture
def proxy(s3, monkeypatch):
    with proxy_to(s3.env["AWS_ENDPOINT_URL"]) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        S3FileSystem.clear_instance_cache()
        yield proxy
    S3FileSystem.clear_instance_cache()


@pytest.fixture
def hasty_client(proxy, monkeypatch):
    """The S3 libraries do not try again by themselves, so that a short cut is enough."""
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setattr(S3FileSystem, "retries", 1)


@pytest.fixture
def url():
    return f"s3://bucket/{uuid.uuid4().hex}"


@pytest.fixture
def rows(roll):
    return roll[0][:300]


def cut_once(proxy, seconds, when):
    def meddle(method, path, headers):
        if not proxy.dropped and when(method, path):
            proxy.cut(seconds)

    proxy.meddle = meddle


def test_a_run_outlasts_a_connection_cut_for_20_seconds(proxy, url, rows):
    cut_once(proxy, 20, lambda method, path: method == "PUT" and "/neighbors-" in path and "/c/" in path)
    result = mfpipe.embed(rows, store=url)
    assert proxy.dropped > 5
    np.testing.assert_array_equal(result.embedding[:], embed(rows))
    assert maintenance.verify(Store.at(url))["ok"]


def test_an_input_on_s3_gets_patience_though_the_store_is_local(proxy, hasty_client, url, rows, tmp_path):
    with fsspec.open(f"{url}/rows.npy", "wb") as file:
        np.save(file, rows)
    cut_once(proxy, 2, lambda method, path: (tmp_path / "store/leases").exists())
    found = embed(f"{url}/rows.npy", store="store", method="pca")
    assert proxy.dropped > 1
    np.testing.assert_array_equal(found, embed(rows, method="pca"))


def test_a_cut_is_not_taken_for_a_missing_file(proxy, hasty_client, url):
    files = Store.at(url).files
    files.save("here.json", 1)
    proxy.cut(0.6)
    assert files.exists("here.json")


def test_an_outage_that_lasts_is_a_clear_error(proxy, hasty_client, url, rows, monkeypatch):
    monkeypatch.setattr(patience, "PATIENCE_SECONDS", 0.5)
    cut_once(proxy, 600, lambda method, path: "/checkpoints/" in path)
    with pytest.raises(mfpipe.MfpipeError, match=r"does not answer.*it will resume"):
        mfpipe.embed(rows, store=url, method="pca")


def test_a_lease_is_renewed_again_after_a_renewal_fails(proxy, hasty_client, url, monkeypatch):
    monkeypatch.setattr(lease, "TERM_SECONDS", 1.2)
    files = Store.at(url).files
    held = Lease(files)
    assert held.try_acquire()
    proxy.cut(0.8)
    wait_for(lambda: proxy.dropped and not proxy.is_cut, 10)
    after = time.time()
    wait_for(lambda: files.load("leases/1.json")["expires"] > after + 1.2, 10)
    held.release()


def test_a_lease_whose_answer_was_lost_is_still_won(proxy, hasty_client, url):
    cut_once(proxy, 0.3, lambda method, path: method == "PUT")
    held = Lease(Store.at(url).files)
    assert held.try_acquire()
    assert proxy.dropped
    held.release()


@pytest.mark.parametrize(("status", "code", "won"), [(409, "ConditionalRequestConflict", True), (412, "412", False)])
def test_a_conditional_write_that_races_is_won_or_lost_but_never_fails(proxy, url, status, code, won):
    answers = [refusal(status, code)]
    proxy.meddle = lambda method, path, headers: answers.pop() if answers and "If-None-Match" in headers else None
    contender = Lease(Store.at(url).files)
    assert contender.try_acquire() == won
    assert not answers
    if won:
        contender.release()


def test_a_refused_delete_stops_gc_but_not_a_run(proxy, url, rows):
    def refuse_deletes(method, path, headers):
        if method == "POST" and "?delete" in path:
            return 200, b"<DeleteResult><Error><Key>k</Key><Code>AccessDenied</Code></Error></DeleteResult>"
        return refusal(403, "AccessDenied") if method == "DELETE" else None

    proxy.meddle = refuse_deletes
    mfpipe.embed(rows, store=url, method="pca", n_components=1)
    np.testing.assert_array_equal(embed(rows, store=url, method="pca"), embed(rows, method="pca"))
    with pytest.raises(PermissionError, match="Cannot delete bucket/"):
        maintenance.collect_garbage(Store.at(url), dry_run=False)
    with pytest.raises(PermissionError, match="Cannot delete bucket/"):
        Store.at(url).files.remove("checkpoints")


@pytest.mark.parametrize("marker", ["/", "_$folder$", ""])
def test_folder_markers_are_not_files(proxy, url, marker):
    store, fs = Store.at(url), fsspec.filesystem("s3", use_listings_cache=False)

    def mark(folder):
        fs.call_s3("put_object", Bucket="bucket", Key=f"{url}{folder}{marker}".removeprefix("s3://bucket/"), Body=b"")

    mark("")
    assert not store.exists()
    store.create()
    for folder in ("/leases", "/results", "/step", "/step/receipts"):
        mark(folder)
    store.files.save("step/receipts/0.json", {})
    assert store.names() == []
    assert store.files.numbers("step/receipts") == {0}
    assert Lease(store.files).holder() is None
    store.files.remove("step")
    assert "step" not in store.files.names("")


def test_a_store_on_s3_that_refuses_writes_can_be_used(proxy, url, rows):
    result = mfpipe.embed(rows, store=url, method="pca")
    np.save("new.npy", rows[:20])
    proxy.meddle = lambda method, path, headers: None if method in ("GET", "HEAD") else refusal(403, "AccessDenied")
    np.testing.assert_array_equal(result.transform("new.npy"), result.transform(rows[:20]))
    with pytest.raises(mfpipe.InputError, match="Cannot write to the store"):
        mfpipe.embed(rows, store=url)
