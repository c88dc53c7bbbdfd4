"""Puts an image of one layer into docker-registry's storage. Usage: registry.py LAYER STORAGE NAME TAG"""

import hashlib
import json
import sys
from pathlib import Path

layer, storage, name, tag = sys.argv[1:]
root = Path(storage, "docker/registry/v2")


def link(folder: str, digest: str) -> None:
    path = root / "repositories" / name / folder / "link"
    path.parent.mkdir(parents=True)
    path.write_text(f"sha256:{digest}")


def store(content: bytes, kind: str) -> dict[str, str | int]:
    digest = hashlib.sha256(content).hexdigest()
    path = root / "blobs/sha256" / digest[:2] / digest / "data"
    path.parent.mkdir(parents=True)
    path.write_bytes(content)
    if kind == "manifest.v1+json":
        link(f"_manifests/revisions/sha256/{digest}", digest)
        link(f"_manifests/tags/{tag}/current", digest)
    else:
        link(f"_layers/sha256/{digest}", digest)
    return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": f"sha256:{digest}", "size": len(content)}


stored = store(Path(layer).read_bytes(), "layer.v1.tar")
config = {
    "architecture": "amd64",
    "os": "linux",
    "config": {"Env": ["PATH=/opt/torch/bin:/usr/bin:/bin"]},
    "rootfs": {"type": "layers", "diff_ids": [stored["digest"]]},
}
manifest = {
    "schemaVersion": 2,
    "mediaType": "application/vnd.oci.image.manifest.v1+json",
    "config": store(json.dumps(config).encode(), "config.v1+json"),
    "layers": [stored],
}
store(json.dumps(manifest).encode(), "manifest.v1+json")
