"""A throwaway S3 server (MinIO) on loopback."""

import base64
import contextlib
import email.utils
import hmac
import http.client
import json
import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path
from typing import Any, Self

import pyarrow.fs

from harness.engine import BUILD, literal
from harness.network import LOOPBACK, free_port
from harness.wait import wait_until


class S3:
    """Runs inside a `with` block. Its objects outlast `stop` and `start`."""

    key_id = "lakefront-test"
    secret = "s3-s3cret-key"
    region = "us-east-1"

    def __init__(self) -> None:
        self.port = free_port()
        self.endpoint = f"{LOOPBACK}:{self.port}"
        self.folder = Path(tempfile.mkdtemp(prefix="lakefront-s3-"))
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        # After a rollback DuckLake deletes its files without the temporary secrets, at the default endpoint.
        os.environ.update(DUCKDB_S3_ENDPOINT=self.endpoint, DUCKDB_S3_USE_SSL="false")
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        shutil.rmtree(self.folder)

    def start(self) -> None:
        """Returns once the server takes requests. Harmless if it runs."""
        if self._process:
            return
        command = [str(BUILD / "minio" / "bin" / "minio"), "server", "data", "--certs-dir", "certs"]
        keys = {"MINIO_ROOT_USER": self.key_id, "MINIO_ROOT_PASSWORD": self.secret}
        with (self.folder / "log").open("ab") as log:
            self._process = subprocess.Popen(
                [*command, "--address", self.endpoint],
                cwd=self.folder,
                env={**os.environ, **keys, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"},
                stdout=log,
                stderr=log,
            )
        wait_until(self._is_ready, "MinIO to start")

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None

    def option(self, **overrides: object) -> dict[str, object]:
        """The value of lakefront's `s3` option."""
        keys = {"key_id": self.key_id, "secret": self.secret, "region": self.region}
        return {"endpoint": self.endpoint, **keys, "ssl": False, "url_style": "path", **overrides}

    def secret_sql(self) -> str:
        """Gives a stock client the same access."""
        fields = [f"{'use_ssl' if name == 'ssl' else name} {literal(item)}" for name, item in self.option().items()]
        return f"LOAD httpfs; CREATE OR REPLACE SECRET test_s3 (TYPE s3, {', '.join(fields)})"

    def files(self) -> Any:
        """The objects as a `pyarrow.fs` file system, whose paths are `bucket/key`."""
        return pyarrow.fs.S3FileSystem(
            access_key=self.key_id,
            secret_key=self.secret,
            region=self.region,
            endpoint_override=f"http://{self.endpoint}",
            allow_bucket_creation=True,
        )

    def bucket(self) -> str:
        """Makes an empty bucket, and returns `s3://<name>`."""
        name = f"bucket-{uuid.uuid4().hex[:12]}"
        self.files().create_dir(name)
        return f"s3://{name}"

    def open_bucket(self) -> str:
        """Makes an empty bucket that anyone may read and write by plain HTTP, and returns its URL."""
        name = self.bucket().removeprefix("s3://")
        resources = [f"arn:aws:s3:::{name}", f"arn:aws:s3:::{name}/*"]
        statement = {"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": resources}
        policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
        # Version 2 of the signature is the short one.
        date = email.utils.formatdate(usegmt=True)
        signature = hmac.digest(self.secret.encode(), f"PUT\n\n\n{date}\n/{name}?policy".encode(), "sha1")
        headers = {"Date": date, "Authorization": f"AWS {self.key_id}:{base64.b64encode(signature).decode()}"}
        with contextlib.closing(http.client.HTTPConnection(self.endpoint, timeout=30)) as connection:
            connection.request("PUT", f"/{name}?policy", policy, headers)
            if (response := connection.getresponse()).status != 204:
                raise RuntimeError(f"MinIO refused the policy: {response.read()!r}")
        return f"http://{self.endpoint}/{name}"

    def _is_ready(self) -> bool:
        if self._process and self._process.poll() is not None:
            raise RuntimeError(f"MinIO ended:\n{(self.folder / 'log').read_text()}")
        connection = http.client.HTTPConnection(self.endpoint, timeout=5)
        try:
            connection.request("GET", "/minio/health/cluster")
            return connection.getresponse().status == 200
        except OSError:
            return False
        finally:
            connection.close()


# The AWS library in pyarrow would otherwise ask the cloud's metadata address about the machine.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
