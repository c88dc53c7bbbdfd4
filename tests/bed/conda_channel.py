"""Turns micromamba's package cache into a channel. Usage: conda_channel.py CACHE CHANNEL"""

import json
import shutil
import sys
from pathlib import Path

cache, channel = map(Path, sys.argv[1:])
records = [json.loads(path.read_text()) for path in cache.rglob("info/repodata_record.json")]
for platform in "linux-64", "noarch":
    (channel / platform).mkdir(parents=True)
    index: dict[str, dict[str, object]] = {"packages": {}, "packages.conda": {}}
    for record in (it for it in records if it["subdir"] == platform):
        shutil.copy(next(cache.rglob(record["fn"])), channel / platform)
        listed = {key: value for key, value in record.items() if key not in ("url", "channel")}
        index["packages.conda" if record["fn"].endswith(".conda") else "packages"][record["fn"]] = listed
    (channel / platform / "repodata.json").write_text(json.dumps(index))
