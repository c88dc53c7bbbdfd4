"""One client for s3:// and gs:// paths: Cloud Storage speaks S3's protocol, and takes a node's token for a signature."""

from __future__ import annotations

import json
import os
import time
import urllib.request
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

import boto3
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import NoCredentialsError


def split(url: str) -> tuple[str, str]:
    """The bucket, and the prefix of the keys in that folder."""
    bucket, _, path = url.partition("://")[2].rstrip("/").partition("/")
    return bucket, f"{path}/" if path else ""


@lru_cache(maxsize=1)
def google_token(_minute: int) -> str:
    """The metadata server renews a token five minutes before its end."""
    host = os.environ.get("GCE_METADATA_HOST", "metadata.google.internal")
    url = f"http://{host}/computeMetadata/v1/instance/service-accounts/default/token"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(urllib.request.Request(url, headers={"Metadata-Flavor": "Google"}), timeout=10) as reply:
            return str(json.load(reply)["access_token"])
    except OSError as error:
        raise NoCredentialsError from error


def client(url: str, is_public: bool = False, connections: int = 10) -> Any:
    is_google = url.startswith("gs://")
    signature = UNSIGNED if is_public or is_google else None
    config = Config(signature_version=signature, max_pool_connections=connections, connect_timeout=10)
    if not is_google:
        # The distributions' boto3 is too old to read these variables itself.
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        return boto3.Session().client("s3", endpoint_url=endpoint, config=config)

    def add_headers(request: Any, **_: Any) -> None:
        # Or else an object that is stored compressed would be unpacked, and have no size.
        request.headers["Accept-Encoding"] = "gzip"
        if not is_public:
            request.headers["Authorization"] = f"Bearer {google_token(int(time.time()) // 60)}"

    root = urlsplit(os.environ.get("CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE", "https://storage.googleapis.com"))
    store = boto3.Session().client("s3", "auto", endpoint_url=f"{root.scheme}://{root.netloc}", config=config)
    store.meta.events.register("request-created.s3", add_headers)
    return store
