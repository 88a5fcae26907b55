#!/usr/bin/env python3
"""Saves what a released xptibench prints for the stored inputs.

Usage, from the top of the repository: save.py PROGRAM OUT.jsonl.xz
"""
import json
import lzma
import subprocess
import sys

PROFILED = [f"dom0-tool/tests/samples/format-2{end}" for end in ("", "-quick")]
FOLDERS = [f"dom0-tool/tests/samples/format-1{end}" for end in ("", "-quick", "-interrupted")] + PROFILED
FILES = [
    "results/published/lsm-stacker-2005.csv",
    "results/published/redis-kpti-2018.csv",
    "results/published/xen-xpti-2018.csv",
    "dom0-tool/tests/released/exported.csv",
    "dom0-tool/tests/report/data/composite.xml",
]
REPORTS = [
    "--format json",
    "--format json --fail-on-regression",
    "--format json --require-within",
    "--format json --fail-on-regression --require-within --margin 70%",
    "--format csv",
]

program, out = sys.argv[1:]
commands = [f"report {path} {options}" for path in FOLDERS + FILES for options in REPORTS]
commands += [f"status {path} --format json" for path in FOLDERS]
commands += [
    f"profile {path} --workload stress-ng-msg --format json{options}"
    for path in PROFILED
    for options in ("", " --function restore_all_guest")
]
with lzma.open(out, "xt") as saved:
    for command in commands:
        done = subprocess.run([program, *command.split()], capture_output=True, text=True)
        print(json.dumps({"command": command, "exit": done.returncode, "stdout": done.stdout}), file=saved)
