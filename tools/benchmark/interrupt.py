"""Measure how soon Ctrl-C ends a run."""

import signal
import subprocess
import sys
import time

from tools import argument_parser
from tools.benchmark._common import SAXPY, SMALL, seconds


def main():
    argument_parser(__doc__).parse_args()
    line = [sys.executable, "-m", "warplens", *SAXPY, "--grid", "2000000000", *SMALL]
    process = subprocess.Popen(line, stderr=subprocess.DEVNULL)
    time.sleep(3)
    process.send_signal(signal.SIGINT)
    print(f"Ctrl-C ends a run after {seconds(process.wait):.2f} s")
