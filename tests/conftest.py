import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.prefect_fixture"]

# The developer's own servers and terminal must not reach the tests.
for name in [name for name in os.environ if name.startswith(("MLFLOW_", "PREFECT_", "FORCE_COLOR"))]:
    del os.environ[name]
os.environ["PYTHONUNBUFFERED"] = "1"  # so that a log of both streams keeps their order

settings.register_profile(
    "seeded", derandomize=True, max_examples=25, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public logs, which are written by others and kept outside the repository."""
    folder = Path(os.environ.get("OPE_PUBLIC_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the public logs are absent; set OPE_PUBLIC_DATA to their folder")
    return folder
