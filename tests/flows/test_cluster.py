"""The same flows on Dask, S3 and PostgreSQL, each a real service on loopback."""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from distributed import Client
from mlflow import MlflowClient
from pyarrow import fs

from flows.servers.services import answers
from tests import samples
from tests.browser import program
from tests.harness import ROOT, Project, background, free_port, shell, until

ROWS = samples.network(rows=8_800, step="15min")


@contextmanager
def postgres():
    binaries = Path(program("initdb", *Path("/usr/lib/postgresql").glob("*/bin"))).parent
    user, port = "postgres" if os.geteuid() == 0 else None, free_port()  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        subprocess.run(
            [binaries / "initdb", "-A", "trust", "-U", "drol", "-N", "data"],
            cwd=folder,
            user=user,
            check=True,
            capture_output=True,
        )
        with background(
            binaries / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", "", "-F", cwd=folder, user=user
        ) as server:
            for database in ("mlflow", "prefect"):
                create = [binaries / "createdb", "-h", "127.0.0.1", "-p", str(port), "-U", "drol", database]
                until(lambda create=create: subprocess.run(create, capture_output=True).returncode == 0)
            yield f"drol@127.0.0.1:{port}"
            server.send_signal(3)
            server.wait(30)


@contextmanager
def s3(folder):
    weed, port = program("weed", ROOT / ".tools/bin"), free_port()
    ports = [f"-{part}.port{kind}={free_port()}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
    env = {
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test-secret",
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
    }
    options = [
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=50",
        "-s3.port.iceberg=0",
    ]
    with background(
        weed,
        "server",
        "-dir=.",
        *options,
        *ports,
        "-s3",
        f"-s3.port={port}",
        f"-s3.port.grpc={free_port()}",
        cwd=folder,
        **env,
    ):
        until(lambda: answers(f"{env['AWS_ENDPOINT_URL']}/healthz"))
        system = fs.S3FileSystem(
            access_key="test",
            secret_key="test-secret",
            region="us-east-1",
            endpoint_override=env["AWS_ENDPOINT_URL"],
            allow_bucket_creation=True,
        )

        def takes_a_write():  # the server is healthy before its volumes are
            with suppress(OSError):
                system.create_dir("bucket")
                with system.open_output_stream("bucket/ready") as stream:
                    stream.write(bytes(100_000))
                return True

        until(takes_a_write)
        yield system, env


def test_dask_s3_and_postgres_give_the_local_weights_though_a_worker_is_killed(make, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    local = make(ROWS)
    local.run("run")
    folder, scheduler = tmp_path_factory.mktemp("cluster"), f"tcp://127.0.0.1:{free_port()}"
    with ExitStack() as stack:
        database = stack.enter_context(postgres())
        bucket, env = stack.enter_context(s3(tmp_path_factory.mktemp("s3")))
        ROWS.to_parquet("bucket/data", partition_cols=["site"], filesystem=bucket)
        port = free_port()
        env |= {
            "PREFECT_HOME": folder,
            "PREFECT_API_URL": f"http://127.0.0.1:{port}/api",
            "PREFECT_SERVER_UI_ENABLED": "false",
            "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"postgresql+asyncpg://{database}/prefect",
            "MLFLOW_TRACKING_URI": f"postgresql+psycopg2://{database}/mlflow",
        }

        def start(*command):
            return stack.enter_context(background(*command, cwd=folder, **env))

        start("prefect", "server", "start", "--port", port)
        start("dask", "scheduler", "--host", scheduler, "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
        worker = ["dask", "worker", scheduler, "--host", "127.0.0.1", "--nthreads", 1, "--no-nanny", "--no-dashboard"]
        workers = {name: start(*worker, "--name", name) for name in ("first", "second")}
        client = stack.enter_context(Client(scheduler, timeout=120, set_as_default=False))
        client.wait_for_workers(2, timeout=120)
        until(lambda: answers(f"{env['PREFECT_API_URL']}/health"))

        Project(folder, data="s3://bucket/data", store="s3://bucket/store", dask=scheduler)
        run = start("drol", "run")
        first = next(address for address, info in client.scheduler_info()["workers"].items() if info["name"] == "first")
        until(lambda: client.processing()[first] or run.poll() is not None)
        workers["first"].kill()
        assert run.poll() is None
        assert run.wait(300) == 0, "".join(log.read_text() for log in folder.glob("drol-*.log"))

        assert shell("drol", "weights", "--json", cwd=folder, **env).json == local.run("weights").json
        samples.target().to_parquet("bucket/data/site=t/old/0.parquet", filesystem=bucket)
        ran = shell(
            "drol", "predict", "s3://bucket/data/site=t/*.parquet", "-o", "out.csv", "--json", cwd=folder, **env
        )
        assert ran.json["rows"] == (local.rows.site == "t").sum()
        registry = MlflowClient(env["MLFLOW_TRACKING_URI"], env["MLFLOW_TRACKING_URI"])
        assert registry.get_model_version_by_alias("test-t", "champion").source.startswith("s3://bucket/store/")
        assert not (folder / ".drol/store").exists()


def test_an_absent_scheduler_is_named(make):
    import dask

    with dask.config.set({"distributed.comm.timeouts.connect": "1s"}):
        assert "Dask scheduler" in make(samples.network(), dask=f"tcp://127.0.0.1:{free_port()}").run("run", code=1).err
