"""Run a job from a scheduler written in Python, and act on its summary.

DATA=/data python pipelines/nightly.py configs/nightly.yaml 2027-01-31
"""

import sys

from streamcluster import HeldBackError, run_job

if __name__ == "__main__":
    try:
        summary = run_job(sys.argv[1], run_date=sys.argv[2])
    except HeldBackError as held:
        print(held, file=sys.stderr)
        sys.exit(3)
    for segment in summary["segments"]:
        news = " (new)" if segment["new"] else " (drifted)" if segment["drifted"] else ""
        print(f"{segment['segment']}: {segment['size']} rows, {segment['sets_apart']}{news}")
