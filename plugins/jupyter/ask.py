"""Asks the local Jupyter server. Usage: ask.py check|busy"""

import json
import os
import sys
import urllib.error
import urllib.request
from datetime import datetime, timedelta, timezone
from typing import Any

TOKEN = os.environ["GCLUSTER_SECRET_TOKEN"]


def get(path: str, token: str) -> Any:
    url = f"http://127.0.0.1:{os.environ['GCLUSTER_OPT_PORT']}/api/{path}?no_track_activity=1"
    request = urllib.request.Request(url, headers={"Authorization": f"token {token}"} if token else {})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=20) as reply:
        return json.load(reply)


def check() -> None:
    get("kernels", TOKEN)
    try:
        get("kernels", "")
    except urllib.error.HTTPError as refusal:
        if refusal.code == 403:
            return
    sys.exit("Jupyter answers without its token; a config in the home folder may have turned that off")


def is_busy() -> bool:
    """A cell that only waits is still work, and so is one that ran between two probes."""
    recently = (datetime.now(timezone.utc) - timedelta(seconds=45)).strftime("%FT%T")
    return any(it["execution_state"] == "busy" or it["last_activity"] > recently for it in get("kernels", TOKEN))


if sys.argv[1] == "check":
    check()
else:
    print("busy" if is_busy() else "idle")
