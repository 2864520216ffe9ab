"""SeaweedFS from conda-forge, as an S3 server on loopback."""

import json
import secrets
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tests.services.conda import conda_programs
from tests.services.processes import Process, Service, free_port


class S3(Service):
    def __init__(self, directory):
        self.directory, self.process = Path(directory), None
        self._ports = {
            f"{role}.port{kind}": free_port() for role in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
        }
        self.address = f"127.0.0.1:{self._ports['s3.port']}"
        self._key, self._secret = secrets.token_hex(8), secrets.token_hex(16)
        self.env = {
            "AWS_ENDPOINT_URL": f"http://{self.address}",
            "AWS_ACCESS_KEY_ID": self._key,
            "AWS_SECRET_ACCESS_KEY": self._secret,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": "127.0.0.1",
        }
        self.client = boto3.Session(self._key, self._secret, region_name="us-east-1").client(
            "s3", endpoint_url=self.env["AWS_ENDPOINT_URL"], config=Config(proxies={}, retries={"max_attempts": 0})
        )

    def start(self):
        user = {"name": "test", "credentials": [{"accessKey": self._key, "secretKey": self._secret}]}
        config = self.directory / "s3.json"
        config.write_text(json.dumps({"identities": [user | {"actions": ["Admin", "Read", "Write", "List"]}]}))
        flags = self._ports | {
            "dir": self.directory,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "s3.config": config,
            "s3.port.iceberg": 0,
            "s3.localSocket": self.directory / "s3.sock",
            "filer.localSocket": self.directory / "filer.sock",
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 16,
            "volume.max": 100,
        }
        weed = conda_programs("seaweedfs", "seaweedfs=4") / "weed"
        command = [weed, "server", "-s3", *(f"-{name}={value}" for name, value in flags.items())]
        self.process = Process(command, self.directory / "weed.log", cwd=self.directory)
        self.process.wait_until(self._takes_a_file, what="a bucket", ignore=(BotoCoreError, ClientError))

    def _takes_a_file(self):
        if not self.client.list_buckets()["Buckets"]:
            self.client.create_bucket(Bucket="archive")
        return self.client.put_object(Bucket="archive", Key="ready", Body=b"yes")

    def stop(self):
        if self.process:
            self.process.kill()
