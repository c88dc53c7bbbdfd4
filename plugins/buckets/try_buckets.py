"""Lists each bucket under this node's role, and begins an upload where it may write. No object is changed."""

import os
import sys
import time

from botocore.exceptions import ClientError, NoCredentialsError

import store

# A new role takes a moment to reach every part of AWS, and a binding up to seven minutes on Google Cloud.
PATIENCE_SECONDS = 420 if " gs://" in os.environ["GCLUSTER_BUCKETS"] else 45


def try_out(access: str, url: str) -> None:
    (bucket, prefix), s3 = store.split(url), store.client(url)
    for item in s3.list_objects_v2(Bucket=bucket, Prefix=prefix, MaxKeys=1).get("Contents", []):
        s3.head_object(Bucket=bucket, Key=item["Key"])
    if access == "write":
        where = {"Bucket": bucket, "Key": f"{prefix}.gcluster-check"}
        s3.abort_multipart_upload(**where, UploadId=s3.create_multipart_upload(**where)["UploadId"])


def main() -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    for line in os.environ["GCLUSTER_BUCKETS"].splitlines():
        access, _, url = line.partition(" ")
        while True:
            try:
                try_out(access, url)
                break
            except (ClientError, NoCredentialsError) as error:
                if "NoSuchBucket" in str(error) or time.monotonic() > deadline:
                    sys.exit(f"cannot {access} {url}: {error}\ncheck its name in `buckets`, and the bucket's own policy")
                time.sleep(3)
        print(f"can {access} {url}")


main()
