"""An archive's files in S3, which must honour the conditions `If-None-Match` and `If-Match` of a write."""

from collections.abc import Iterator
from contextlib import contextmanager

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from pyarrow import fs

from nodetide_consumers.archive.folders import Change, Folder

# The second is the answer while another write of the same name is under way.
_LOST_THE_RACE = (412, 409)


class Bucket(Folder):
    """pyarrow reads, and boto3 writes, since pyarrow cannot set a condition. Both take AWS's usual settings."""

    def __init__(self, url: str, root: str) -> None:
        self.url, self._bucket = url, root.partition("/")[0]
        with self.reaching():
            config = Config(connect_timeout=10, retries={"max_attempts": 2})
            self._client = boto3.Session().client("s3", config=config)
            where = self._client.meta
            filesystem = fs.S3FileSystem(
                endpoint_override=where.endpoint_url, region=where.region_name.replace("aws-global", "us-east-1")
            )
        super().__init__(url, root, filesystem)

    @contextmanager
    def reaching(self) -> Iterator[None]:
        with super().reaching():
            try:
                yield
            except (BotoCoreError, ClientError) as error:
                raise OSError(error) from None

    def prepare(self) -> None:
        with self.reaching():
            try:
                self._client.head_bucket(Bucket=self._bucket)
            except ClientError as error:
                raise OSError(f"bucket {self._bucket}: {error.response['Error']['Message']}") from None

    def create(self, name: str, content: bytes) -> bool:
        return self._put(name, content, IfNoneMatch="*")

    def rewrite(self, name: str, change: Change) -> None:
        while True:
            with self.reaching():
                try:
                    old = self._client.get_object(Bucket=self._bucket, Key=self._key(name))
                except self._client.exceptions.NoSuchKey:
                    return
                content = change(old["Body"].read())
            if content is None or self._put(name, content, IfMatch=old["ETag"]):
                return

    def delete(self, name: str) -> None:
        with self.reaching():
            self._client.delete_object(Bucket=self._bucket, Key=self._key(name))

    def _key(self, name: str) -> str:
        return self.path(name).partition("/")[2]

    def _put(self, name: str, content: bytes, **condition: str) -> bool:
        with self.reaching():
            try:
                self._client.put_object(Bucket=self._bucket, Key=self._key(name), Body=content, **condition)
            except ClientError as error:
                if error.response["ResponseMetadata"]["HTTPStatusCode"] in _LOST_THE_RACE:
                    return False
                raise
        return True
