"""Copies the objects that this node lacks. Exits 3 if it cannot list them."""

import os
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

import store

AT_ONCE = 16
SOURCE = os.environ["GCLUSTER_OPT_SOURCE"].rstrip("/")
BUCKET, PREFIX = store.split(SOURCE)
HAS_ROLE = os.environ["GCLUSTER_HAS_ROLE"] == "true"
# How often a new role is tried, three seconds apart.
TRIES = 140 if SOURCE.startswith("gs://") else 15
FOLDER = Path("/scratch", os.environ["GCLUSTER_OPT_FOLDER"] or SOURCE.rpartition("/")[2])


def is_granted() -> bool:
    urls = (line.partition(" ")[2] for line in os.environ["GCLUSTER_BUCKETS"].splitlines())
    return HAS_ROLE and any(f"{SOURCE}/".startswith(f"{url}/") for url in urls)


def list_objects() -> tuple[Any, list[dict[str, Any]]]:
    """Under the node's role, which may be too new to work at once, or else as the public."""
    # S3's libraries may also find keys, but Google's token comes only with a role.
    own = [False] if HAS_ROLE or SOURCE.startswith("s3://") else []
    for is_public in own * TRIES if is_granted() else [*own, True]:
        s3 = store.client(SOURCE, is_public, 4 * AT_ONCE)
        try:
            pages = s3.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=PREFIX)
            return s3, [item for page in pages for item in page.get("Contents", []) if not item["Key"].endswith("/")]
        except (BotoCoreError, ClientError) as error:
            trouble = str(error)
            time.sleep(3 if is_granted() else 0)
    print(f"cannot list {SOURCE}: {trouble}\nadd it to the template's `buckets`")
    sys.exit(3)


def path_of(item: dict[str, Any]) -> Path:
    parts = item["Key"].removeprefix(PREFIX).split("/")
    if ".." in parts:
        sys.exit(f"the key {item['Key']!r} would land outside {FOLDER}")
    return FOLDER.joinpath(*parts)


def is_here(item: dict[str, Any]) -> bool:
    path = path_of(item)
    return path.is_file() and (path.stat().st_size, int(path.stat().st_mtime)) == (item["Size"], changed(item))


def changed(item: dict[str, Any]) -> int:
    return int(item["LastModified"].timestamp())


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    s3, objects = list_objects()
    if not objects:
        sys.exit(f"there is nothing under {SOURCE}/; correct `source`")
    missing = [item for item in objects if not is_here(item)]
    need, free = sum(item["Size"] for item in missing), shutil.disk_usage(FOLDER).free
    if need > free:
        sys.exit(f"{SOURCE} needs {need >> 30} GB, and /scratch has {free >> 30} GB free; raise `disk`")

    def copy(item: dict[str, Any]) -> None:
        path = path_of(item)
        path.parent.mkdir(parents=True, exist_ok=True)
        s3.download_file(BUCKET, item["Key"], str(path))
        os.utime(path, (changed(item), changed(item)))

    with ThreadPoolExecutor(AT_ONCE) as pool:
        list(pool.map(copy, missing))
    print(f"copied {len(missing)} of {len(objects)} files to {FOLDER}")


main()
