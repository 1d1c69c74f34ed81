import pytest


@pytest.fixture(scope="session")
def prefect_url(tmp_path_factory):
    """The API of one real Prefect server for all tests. It has no scheduler and no pages."""
    from ope.tasks.services.prefect import temporary_server

    with temporary_server(tmp_path_factory.mktemp("prefect")) as url:
        yield url


@pytest.fixture
def prefect_server(prefect_url, monkeypatch):
    """Points Prefect at that server, in this process and in those that the test starts."""
    from ope.config.pipeline import Config
    from ope.tasks.services.prefect import prefect_api

    monkeypatch.setenv("PREFECT_API_URL", prefect_url)
    with prefect_api(Config.state):
        yield prefect_url
