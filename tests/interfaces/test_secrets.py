"""A made-up secret goes through every option that takes an address, and must turn up nowhere."""

import gc
import logging
import sys
import traceback
from pathlib import Path

import numpy as np
import pytest

import mfpipe
from mfpipe.addresses import Address
from mfpipe.cli import main
from mfpipe.execution import connection
from mfpipe.io import web
from mfpipe.pipeline import intake, runner
from mfpipe.store import patience, root
from tests.helpers import free_port
from tests.web import web_server

HALVES = ("opensesame", "swordfish")
FORMS = {
    "password": "{scheme}://me:opensesame-swordfish@{place}",
    "slash": "{scheme}://me:opensesame/swordfish@{place}",
    "query": "{scheme}://{place}?token=opensesame%2Fswordfish",
}
OPTIONS = ("source", "output", "labels", "store", "scheduler")


@pytest.fixture
def host(monkeypatch, caplog):
    monkeypatch.setattr(web, "PAUSES", ())
    monkeypatch.setattr(patience, "PATIENCE_SECONDS", 0.1)
    monkeypatch.setattr(intake, "FIRST_CONTACT_SECONDS", 0.1)
    monkeypatch.setattr(root, "FIRST_CONTACT_SECONDS", 0.1)
    monkeypatch.setattr(runner, "LEAST_RETRIES", 0)
    monkeypatch.setattr(gc, "set_threshold", lambda _: None)
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 0.2)
    monkeypatch.setattr(sys, "stderr", sys.stderr)
    caplog.set_level(logging.INFO)
    np.save("x.npy", np.random.default_rng(0).normal(size=(100, 3)))
    np.save("labels.npy", np.arange(100) % 2)
    with web_server() as host:
        yield host


def addresses(option, form, host):
    """One that answers where there can be one, and some that fail."""
    name = {"source": "x.npy", "labels": "labels.npy", "output": "out.npy", "store": "store"}.get(option)
    if option == "scheduler":
        return [FORMS[form].format(scheme=scheme, place=f"127.0.0.1:{free_port()}") for scheme in ("tcp", "unheard")]
    places = [
        ("http", f"{host}/{name}"),
        ("http", f"{host}/missing/{name}"),
        ("http", f"{host}/{name}.xyz"),
        ("http", f"127.0.0.1:{free_port()}/{name}"),
        ("memory", f"bucket/{name}"),
        ("unheard", f"bucket/{name}"),
    ]
    return [FORMS[form].format(scheme=scheme, place=place) for scheme, place in places]


def assert_no_secret(*texts):
    stored = [f"{path} {path.read_bytes()}" for path in Path().rglob("*") if path.is_file()]
    assert not [text for text in (*texts, *stored) if any(half in text for half in HALVES)]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.slow
def test_python_shows_and_stores_no_secret(option, form, host, caplog):
    for address in addresses(option, form, host):
        try:
            result = mfpipe.embed(**{"source": "x.npy", "method": "pca", "replace": True, option: address})
            shown = repr([result, result.summary, result.settings])
        except (mfpipe.MfpipeError, OSError) as error:
            shown = "".join(traceback.format_exception(error))
        assert_no_secret(shown, caplog.text)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("option", [*OPTIONS, "misspelt"])
@pytest.mark.slow
def test_the_command_line_shows_and_stores_no_secret(option, form, host, capsys, monkeypatch):
    for number, address in enumerate(addresses(option, form, host)):
        arguments = [address] if option == "source" else ["x.npy", f"--{option}={address}"]
        json = ["--json"] if number % 2 else []
        monkeypatch.setattr(sys, "argv", ["mfpipe", "run", *arguments, "--method", "pca", "--replace", *json])
        try:
            main()
        except SystemExit as ended:
            assert ended.code in (1, 2)
        assert_no_secret(*capsys.readouterr())


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("option", OPTIONS)
def test_a_flow_takes_no_secret_as_a_parameter(option, form):
    from mfpipe import flows

    address = FORMS[form].format(scheme="tcp" if option == "scheduler" else "s3", place="place/x.npy")
    given = {"settings": {option: address}} if option in ("labels", "scheduler") else {option: address}
    for flow in (flows.embed, flows.update):
        with pytest.raises(mfpipe.InputError, match="credentials") as caught:
            flow.serialize_parameters({"source": "x.npy"} | given)
        assert_no_secret(str(caught.value))


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("s3://KEY:opensesame/sword+fish@bucket/x.npy", "s3://bucket/x.npy"),
        ("https://me:12/swordfish@example.org/a@b.npy#opensesame", "https://example.org/a@b.npy"),
        ("https://me:opensesame@sword/fi?sh@example.org/x.npy", "https://example.org/x.npy"),
        ("https://opensesame@example.org/x.npy?swordfish", "https://example.org/x.npy"),
        ("zip://x.npy::https://me:swordfish@example.org/a.zip?s=opensesame", "zip://x.npy::https://example.org/a.zip"),
        ("tls://me:swordfish@[::1]:8786", "tls://[::1]:8786"),
        ("me:opensesame/swordfish@host:8786", "host:8786"),
        ("abfs://box@me.dfs.core.windows.net/x?sig=swordfish", "abfs://box@me.dfs.core.windows.net/x"),
    ],
)
def test_an_address_prints_without_credentials(text, shown):
    address = Address(text)
    assert (str(address), address.url, address.has_credentials) == (shown, text, True)
    assert_no_secret(repr(address), address.scrub(f"{text} failed at {text[:-1]}, or {text.upper()}"))


@pytest.mark.parametrize(
    "text",
    ["a:b@c?d=e.npy", "s3://bucket/t=10:00/me@x/p-?.npy", "http://server:8000/data@v2/x.npy", "file:///a:b@c/x.npy"],
)
def test_an_address_without_credentials_prints_whole(text):
    assert str(Address(text)) == text
