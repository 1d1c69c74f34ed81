"""Real servers for tests, on loopback, each in a temporary folder that goes with it."""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import time
from base64 import b64encode
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def _program(name, *folders):
    program = shutil.which(name, path=os.pathsep.join([*map(str, folders), os.environ["PATH"]]))
    assert program, f"{name} is not installed; .ci/run shows how to install it"
    return program


@contextmanager
def _running(command, folder, ready, stop, **options):
    log = Path(folder, "server.log")
    with log.open("w") as output:
        server = subprocess.Popen(command, stdout=output, stderr=output, cwd=folder, **options)
    try:
        deadline = time.monotonic() + 600
        while not ready():
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()[-3000:]
            time.sleep(0.2)
        yield
    finally:
        server.send_signal(stop)
        server.wait()


@contextmanager
def postgres(*databases):
    """Yields the SQLAlchemy URL of the database "postgres". Others named here are created beside it."""
    import psycopg

    programs = Path(_program("initdb", *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))).parent
    user = {"user": "nobody"} if os.geteuid() == 0 else {}  # PostgreSQL refuses to run as root
    (port,), password = free_ports(1), secrets.token_hex(12)
    address = f"ope:{password}@127.0.0.1:{port}/postgres"

    def ready():
        try:
            with psycopg.connect(f"postgresql://{address}", autocommit=True) as connection:
                for database in databases:
                    connection.execute(f'CREATE DATABASE "{database}"')
        except psycopg.OperationalError:
            return False
        return True

    with TemporaryDirectory(prefix="ope-postgres-") as folder:
        Path(folder, "password").write_text(password)
        if user:
            shutil.chown(folder, **user)
            shutil.chown(Path(folder, "password"), **user)
        initdb = [programs / "initdb", "-D", "data", "-U", "ope", "-A", "scram-sha-256", "--pwfile=password"]
        initdb += ["-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run(initdb, cwd=folder, check=True, stdout=subprocess.DEVNULL, **user)
        command = [programs / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
        with _running(command, folder, ready, signal.SIGINT, **user):
            yield f"postgresql+psycopg://{address}"


@contextmanager
def s3(bucket="logs"):
    """SeaweedFS with one empty bucket. Yields the environment variables that lead a client to it, and nowhere else."""
    import s3fs

    key, secret = "tests", secrets.token_hex(12)
    names = [f"-{service}.port{kind}" for service in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    endpoint = f"http://127.0.0.1:{ports['-s3.port']}"
    client = s3fs.S3FileSystem(
        key=key, secret=secret, endpoint_url=endpoint, client_kwargs={"region_name": "us-east-1"}
    )

    def ready():
        try:
            socket.create_connection(("127.0.0.1", ports["-s3.port"])).close()
            client.makedirs(bucket, exist_ok=True)
            client.pipe(f"{bucket}/ready", b"ready")
            client.rm(f"{bucket}/ready")
        except OSError:
            return False
        return True

    with TemporaryDirectory(prefix="ope-s3-") as folder:
        identity = {"name": key, "credentials": [{"accessKey": key, "secretKey": secret}], "actions": ["Admin"]}
        Path(folder, "s3.json").write_text(json.dumps({"identities": [identity]}))
        command = [_program("weed"), "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"]
        command += ["-s3.config=s3.json", "-s3.ip.bind=127.0.0.1", "-s3.port.iceberg=0", "-master.telemetry=false"]
        command += [f"-s3.localSocket={folder}/s3.sock", f"-filer.localSocket={folder}/filer.sock"]
        command += ["-master.volumeSizeLimitMB=64", "-volume.max=32", *(f"{k}={port}" for k, port in ports.items())]
        with _running(command, folder, ready, signal.SIGKILL):
            yield {
                "AWS_ACCESS_KEY_ID": key,
                "AWS_SECRET_ACCESS_KEY": secret,
                "AWS_ENDPOINT_URL": endpoint,
                "AWS_REGION": "us-east-1",
                "AWS_ALLOW_HTTP": "true",
                "AWS_EC2_METADATA_DISABLED": "true",
            }


def _listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def azure():
    """Azurite's blob service. Yields the environment variables that lead a client to it, and nowhere else."""
    (port,), key = free_ports(1), b64encode(secrets.token_bytes(32)).decode()
    command = [_program("azurite-blob"), "--blobHost", "127.0.0.1", "--blobPort", str(port), "--disableTelemetry"]
    command += ["--inMemoryPersistence", "--skipApiVersionCheck", "--silent"]
    environment = os.environ | {"AZURITE_ACCOUNTS": f"tests:{key}"}
    with (
        TemporaryDirectory(prefix="ope-azure-") as folder,
        _running(command, folder, lambda: _listening(port), signal.SIGKILL, env=environment),
    ):
        account = f"AccountName=tests;AccountKey={key};BlobEndpoint=http://127.0.0.1:{port}/tests"
        yield {"AZURE_STORAGE_CONNECTION_STRING": f"DefaultEndpointsProtocol=http;{account}"}


@contextmanager
def gcs():
    """A Cloud Storage emulator. Yields the environment variables that lead a client to it, and nowhere else."""
    (port,) = free_ports(1)
    command = [_program("gcp-storage-emulator"), "start", "--host", "127.0.0.1", "--port", str(port), "--in-memory"]
    with (
        TemporaryDirectory(prefix="ope-gcs-") as folder,
        _running([*command, "--default-bucket", "logs"], folder, lambda: _listening(port), signal.SIGKILL),
    ):
        yield {
            "STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{port}",
            "NO_GCE_CHECK": "true",
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",  # It speaks gRPC, which the emulator does not.
        }
