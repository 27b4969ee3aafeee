"""File storage in S3. It sets no ACL and makes no link: files are reached only through the product."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import boto3
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from django.core.files.base import ContentFile
from django.core.files.storage import Storage

from apps.core.breaker import Breaker


class Bucket(Storage):
    """A Django storage on an S3 bucket. It fails with `OSError`, as file system storage does."""

    def __init__(self, bucket: str, prefix: str, **connection: str | None) -> None:
        self._bucket, self._prefix, self._breaker = bucket, f"{prefix}/" if prefix else "", Breaker()
        self._connection = connection
        self._config = Config(
            # Both attempts together stay under the time that a transaction may be idle.
            connect_timeout=2,
            read_timeout=5,
            retries={"mode": "standard", "total_max_attempts": 2},
            max_pool_connections=32,
            s3={"addressing_style": "path" if connection["endpoint_url"] else "auto"},
            # Not every S3 knows AWS's newer checksums, and what is read is authenticated as it is decrypted.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        self._client: Any = None

    @property
    def is_failing(self) -> bool:
        return self._breaker.is_failing

    def get_available_name(self, name: str, max_length: int | None = None) -> str:
        return name

    def _save(self, name: str, content: Any) -> str:
        with self._asking() as client:
            client.put_object(**self._object(name), Body=b"".join(content.chunks()))
        return name

    def _open(self, name: str, mode: str = "rb") -> "ContentFile[bytes]":
        with self._asking() as client:
            return ContentFile(client.get_object(**self._object(name))["Body"].read(), name)

    def delete(self, name: str) -> None:
        with self._asking() as client:
            client.delete_object(**self._object(name))

    def size(self, name: str) -> int:
        with self._asking() as client:
            return int(client.head_object(**self._object(name))["ContentLength"])

    def exists(self, name: str) -> bool:
        try:
            self.size(name)
        except FileNotFoundError:
            return False
        return True

    def listdir(self, path: str) -> tuple[list[str], list[str]]:
        within = self._prefix + (f"{path.strip('/')}/" if path.strip("/") else "")
        with self._asking() as client:
            listing = client.get_paginator("list_objects_v2")
            pages = list(listing.paginate(Bucket=self._bucket, Prefix=within, Delimiter="/"))
        return (
            [one["Prefix"][len(within) : -1] for page in pages for one in page.get("CommonPrefixes", ())],
            [one["Key"][len(within) :] for page in pages for one in page.get("Contents", ())],
        )

    def is_public(self, name: str) -> bool:
        """Whether a request with no credentials gets that file."""
        anonymous = self._connect(self._config.merge(Config(signature_version=UNSIGNED)))
        try:
            anonymous.head_object(**self._object(name))
        except ClientError:
            return False
        return True

    def _object(self, name: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._prefix + name}

    def _connect(self, config: Config) -> Any:
        return boto3.Session().client("s3", config=config, **self._connection)

    @contextmanager
    def _asking(self) -> Iterator[Any]:
        with self._breaker.attempt():
            try:
                client = self._client = self._client or self._connect(self._config)
                yield client
            except ClientError as error:
                if error.response.get("Error", {}).get("Code") in ("NoSuchKey", "404"):
                    raise FileNotFoundError(str(error)) from None
                is_ours = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500) < 500
                raise (OSError if is_ours else ConnectionError)(str(error)) from None
            except (BotoCoreError, ValueError) as error:
                # A client that was made while there were no credentials never looks for them again.
                self._client = None
                raise ConnectionError(str(error)) from None
