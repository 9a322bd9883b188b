import json
import os
import signal
import threading

import pytest

from gpuforge.errors import ForgeError, MissingError, UsageError
from gpuforge.provision import conda_settings, downloads
from gpuforge_support import registries, servers
from gpuforge_support.running import python, tree, wait_until


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A package in tmp_path, for a user who has no settings yet."""
    for name in list(os.environ):
        if name.upper().startswith(("CONDA", "MAMBA")) or name.upper().endswith(("_PROXY", "_CA_BUNDLE")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    return registries.conda_package(tmp_path)


@pytest.fixture
def condarc(tmp_path):
    return lambda **settings: (tmp_path / ".condarc").write_text(json.dumps(settings))


def arrives(package):
    return registries.sha256(downloads.fetch(package)) == package["sha256"]


@pytest.mark.parametrize("how", ["path", "false", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE", "CONDA_SSL_VERIFY"])
def test_a_private_certificate_is_refused_until_it_is_named(package, condarc, tmp_path, monkeypatch, how):
    authority = servers.certificate(tmp_path)
    with servers.serving(tmp_path, tls=authority) as server:
        condarc(channel_alias=server.url)
        with pytest.raises(MissingError, match=r"(?s)not trusted: self.signed.*REQUESTS_CA_BUNDLE"):
            downloads.fetch(package)
        if how.isupper():
            monkeypatch.setenv(how, str(authority))
        else:
            condarc(channel_alias=server.url, ssl_verify="~/server.pem" if how == "path" else False)
        assert arrives(package)


def test_a_client_certificate_is_shown(package, condarc, tmp_path):
    both = servers.certificate(tmp_path)
    with servers.serving(tmp_path, tls=both, client_authority=both) as server:
        condarc(channel_alias=server.url, ssl_verify=str(both), remote_max_retries=0)
        with pytest.raises(MissingError):
            downloads.fetch(package)
        condarc(channel_alias=server.url, ssl_verify=str(both), client_ssl_cert=str(both))
        assert arrives(package)


@pytest.mark.parametrize("how", ["http", "http://127.0.0.1", "HTTP_PROXY", "all_proxy"])
def test_the_proxy_is_used(package, condarc, tmp_path, monkeypatch, how):
    nowhere = registries.offline_settings()["CONDA_CHANNEL_ALIAS"]
    with servers.serving(tmp_path) as proxy:
        if "_" in how:
            monkeypatch.setenv(how, proxy.url)
        condarc(channel_alias=nowhere, proxy_servers={} if "_" in how else {how: proxy.url})
        assert arrives(package)
    assert proxy.requests == [f"{nowhere}/conda-forge/noarch/{package['file']}"]


def test_a_dead_proxy_is_blamed_and_no_proxy_passes_it_by(package, condarc, tmp_path, monkeypatch):
    nowhere = registries.offline_settings()["CONDA_CHANNEL_ALIAS"]
    with servers.serving(tmp_path) as server:
        condarc(channel_alias=server.url, proxy_servers={"http": nowhere.replace("//", "//me:secret@")})
        with pytest.raises(MissingError, match=r"(?s)refused, with the proxy 127.*proxy_servers") as refusal:
            downloads.fetch(package)
        assert "secret" not in str(refusal.value)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        assert arrives(package)


@pytest.mark.parametrize("how", ["url", "netrc"])
def test_credentials_are_sent_and_never_shown(package, condarc, tmp_path, monkeypatch, how):
    with servers.serving(tmp_path, password="me:p@ss") as server:
        condarc(channel_alias=server.url.replace("//", "//me:secret@"))
        with pytest.raises(MissingError, match=r"(?s)401.*credentials") as refusal:
            downloads.fetch(package)
        assert "secret" not in str(refusal.value)
        monkeypatch.setenv("WORD", "p%40ss")
        condarc(channel_alias=server.url.replace("//", "//me:${WORD}@" if how == "url" else "//"))
        if how == "netrc":
            (tmp_path / ".netrc").write_text("machine 127.0.0.1 login me password p@ss\n")
        assert arrives(package)


def half(handler):
    handler.send_response(200)
    handler.send_header("Content-Length", "1000")
    handler.end_headers()
    return handler.wfile.write(b"half")


@pytest.mark.parametrize("before", [servers.stall, lambda handler: half(handler) and servers.stall(handler)])
def test_a_stalled_server_is_given_up(package, condarc, tmp_path, before):
    with servers.serving(tmp_path, before=before) as server:
        condarc(channel_alias=server.url, remote_read_timeout_secs=0.2)
        with pytest.raises(MissingError, match=r"(?s)did not answer for 0.2 s.*remote_read_timeout_secs"):
            downloads.fetch(package)


@pytest.mark.parametrize("fail", [half, lambda handler: handler.send_error(503) or True])
def test_a_passing_failure_is_tried_again(package, condarc, tmp_path, fail):
    with servers.serving(tmp_path, before=lambda handler: len(server.requests) == 1 and fail(handler)) as server:
        condarc(channel_alias=server.url)
        assert arrives(package)
    assert len(server.requests) == 2


def test_a_file_that_the_mirror_lacks_is_not_blamed_on_the_network(package, condarc, tmp_path):
    with servers.serving(tmp_path / "empty") as server:
        condarc(channel_alias=server.url)
        with pytest.raises(MissingError, match=r"404.*\nfix: name a mirror"):
            downloads.fetch(package)
    assert len(server.requests) == 1


def test_packages_are_downloaded_at_the_same_time(package, condarc, tmp_path):
    packages = [package, *(registries.conda_package(tmp_path, name) for name in "abc")]
    all_asked = threading.Barrier(len(packages), timeout=60)
    with servers.serving(tmp_path, before=lambda _: all_asked.wait() is None) as server:
        condarc(channel_alias=server.url)
        assert [path.name for path in downloads.fetch_all(packages)] == [each["file"] for each in packages]


def test_an_interrupt_does_not_wait_for_a_stalled_server(package, condarc, tmp_path):
    code = "from gpuforge.base import console; from gpuforge.provision import downloads\n"
    with servers.serving(tmp_path, before=servers.stall) as server:
        condarc(channel_alias=server.url, remote_read_timeout_secs=600)
        child = python(f"{code}exit(console.guard(lambda: downloads.fetch_all([{package}])))")
        wait_until(lambda: server.requests)
        child.send_signal(signal.SIGTERM)
        assert child.wait(60) == 143


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"channel_alias": "file://server/share"}, "names the server server"),
        ({"channel_alias": "http://[::1"}, "is not a URL"),
        ({"channel_alias": "http://127.0.0.1:port"}, "is not a URL"),
        ({"channel_alias": "https://127.0.0.1", "ssl_verify": "/absent.pem"}, "ssl_verify names /absent.pem"),
        ({"channel_alias": "https://127.0.0.1", "ssl_verify": "~/.condarc"}, "no usable certificate"),
        ({"custom_channels": ["conda-forge"]}, "custom_channels must be an object"),
        ({"mirrored_channels": {"conda-forge": "x"}}, "must be a list"),
    ],
)
def test_a_wrong_setting_is_named(package, condarc, settings, said):
    condarc(**settings)
    with pytest.raises(UsageError, match=said):
        downloads.fetch(package)


def test_files_are_merged_in_condas_order(package, condarc, tmp_path, monkeypatch):
    (tmp_path / ".conda/condarc.d").mkdir(parents=True)
    (tmp_path / ".conda/condarc.d/a.yml").write_text("custom_channels: {conda-forge: 'file:///first'}")
    condarc(custom_channels={"other": "file:///other"})
    assert conda_settings.channel_url() == "file:///first/conda-forge"
    (tmp_path / "condarc").write_text("custom_channels: {conda-forge: 'file:///active'}")
    monkeypatch.setenv("CONDA_PREFIX", str(tmp_path / "env"))
    (tmp_path / "env").mkdir()
    (tmp_path / "condarc").rename(tmp_path / "env/.condarc")
    assert conda_settings.channel_url() == "file:///active/conda-forge"
    condarc(mirrored_channels={"conda-forge": ["file:///mirror/", "file:///second"]})
    assert conda_settings.channel_url() == "file:///mirror"


SECRET = "s3cret" * 20


@pytest.mark.parametrize(
    "settings",
    [
        lambda url: {"channel_alias": f"{url}/t/{SECRET}"},
        lambda url: {"channel_alias": url.replace("//", f"//{SECRET}@")},
        lambda url: {"channel_alias": url.replace("//", f"//me:{SECRET}/x@")},
        lambda url: {"channel_alias": url, "proxy_servers": {"http": url.replace("http://", f"me:{SECRET}@")}},
        lambda url: {"channel_alias": url, "proxy_servers": {"http": url.replace("//", f"//me:{SECRET}/x@")}},
        lambda url: {"proxy_servers": url.replace("//", f"//me:{SECRET}@")},
    ],
)
def test_no_secret_reaches_an_error_a_log_or_the_cache(
    package, condarc, tmp_path, cold_cache, caplog, capsys, settings
):
    caplog.set_level("DEBUG")  # nox does this.
    with servers.serving(tmp_path / "empty") as server:
        condarc(**settings(server.url))
        with pytest.raises(ForgeError) as refusal:
            downloads.fetch(package)
    assert "s3cret" not in f"{refusal.value} {caplog.text} {capsys.readouterr()} {tree(cold_cache)}"


@pytest.mark.slow
def test_resolving_leaves_no_password_on_the_disk(package, tmp_path, monkeypatch):
    (tmp_path / "conda-forge/noarch/repodata.json").write_text('{"packages": {}}')
    code = (
        "from gpuforge.provision import resolving; resolving.toolchain({'source': '', 'requests': ['x']}, 'linux-64')"
    )
    with servers.serving(tmp_path, password="me:s3cret") as server:
        monkeypatch.setenv("CONDA_CHANNEL_ALIAS", server.url.replace("//", "//me:s3cret@"))
        monkeypatch.setenv("TMPDIR", str(tmp_path))
        monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
        assert "No candidates" in python(code).communicate()[1]
    assert [name for name, content in tree(tmp_path).items() if b"s3cret" in content] == []
