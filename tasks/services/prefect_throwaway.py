"""A Prefect server for one command, as a program: `python -m ope.tasks.prefect_throwaway PORT`.

Its tables are made in one step from Prefect's models. Replaying Prefect's migrations would take ten seconds.
"""

import gc
import os
import signal
import sys
from tempfile import TemporaryDirectory

from ope.tasks.services.process import LOOPBACK


def serve(port: int, database: str) -> None:
    os.environ |= {
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"sqlite+aiosqlite:///{database}",
        "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": f"http://{LOOPBACK}:{port}",
        "PREFECT_SERVER_UI_ENABLED": "false",
    }
    gc.disable()  # start-up makes millions of objects and frees none
    import sqlalchemy
    import uvicorn
    from prefect.server.api.server import create_app
    from prefect.server.database.orm_models import Base

    for table in Base.metadata.tables.values():  # some indexes are declared twice
        table.indexes = set({index.name: index for index in table.indexes}.values())
    with sqlalchemy.create_engine(f"sqlite:///{database}").begin() as connection:
        connection.exec_driver_sql("PRAGMA synchronous = OFF")
        Base.metadata.create_all(connection)
    app = create_app(ephemeral=True, final=True)
    gc.freeze()
    gc.enable()
    uvicorn.run(app, host=LOOPBACK, port=port, log_level="error", timeout_graceful_shutdown=1)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with TemporaryDirectory(prefix="ope-prefect-") as folder:
        serve(int(sys.argv[1]), f"{folder}/prefect.db")
