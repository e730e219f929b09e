"""Running a module as two real ranks, which talk only through files and loopback."""

import os
import subprocess
import sys
from pathlib import Path


def run_two_ranks(folder, module, *arguments):
    """What the ranks print. They meet in `folder`, because torch's TCP store listens on every interface."""
    meeting = ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={folder}/rendezvous"]
    launch = ["--nproc-per-node=2", "--local-addr=127.0.0.1", *meeting]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    finished = subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *launch, "-m", module, *arguments],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"GLOO_SOCKET_IFNAME": loopback, "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"},
        capture_output=True,
        text=True,
        timeout=180,
    )
    assert finished.returncode == 0, finished.stderr
    return finished.stdout
