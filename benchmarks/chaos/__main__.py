"""python -m benchmarks.chaos ARM: prints the figures as JSON, and exits 1 on a breach or with too few faults."""

import argparse
import json
import os
import shutil
import signal
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from loguru import logger

from benchmarks.chaos import deployments, plans
from benchmarks.chaos.storm import Storm


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chaos", description=__doc__)
    parser.add_argument("arm", choices=["alone", "pool", "replan", "langgraph", "dbos"])
    parser.add_argument("--faults", type=int, default=250)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--parts", type=int, default=8, help="chains, fan-outs and for_each nodes in a plan")
    parser.add_argument("--python", default=sys.executable, help="one that has LangGraph and DBOS")
    given = parser.parse_args()

    for name in [name for name in os.environ if name.startswith(("TEMPORAL_", "REPLAN_DATABASE", "REPLAN_WORKERS"))]:
        del os.environ[name]  # It must never strike, or fill, a deployment that is not its own.
    logger.remove()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    (folder := Path(tempfile.mkdtemp(prefix=f"replan-chaos-{given.arm}-"))).chmod(0o711)  # PostgreSQL is another user.
    print(f"logs are in {folder}, and stay there unless all is well", file=sys.stderr)
    shape = partial(plans.shape, parts=given.parts, for_each=False)
    mixed, peer = partial(plans.mixed, parts=given.parts), partial(deployments.Peer, python=given.python)
    deploy, plan = {
        "alone": (deployments.Alone, mixed),
        "pool": (deployments.Pool, mixed),
        "replan": (deployments.OnlyKilled, lambda draw: plans.functions(shape(draw))),
    }.get(given.arm, (partial(peer, engine=given.arm), shape))
    with ExitStack() as stack:
        figures = Storm(deploy(folder, stack), folder, plan, given.seed, given.faults).rage()
    print(json.dumps({"arm": given.arm, "seed": given.seed} | figures, indent=2), flush=True)
    if figures["breaches"] or figures.get("unfinished") or figures["faults"] < given.faults:
        return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
