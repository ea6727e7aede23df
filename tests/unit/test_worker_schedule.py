import subprocess
import sys

# The signal's handler outlasts the wait for the next run.
PROGRAM = """
import signal, threading, time
from ackmark.aws.worker import Worker

stop = threading.Event()

def slow_stop(*_):
    time.sleep(0.4)
    stop.set()

def run(event, context):
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    return {}

signal.signal(signal.SIGALRM, slow_stop)
Worker(handler=run, timeout=1, stop=stop, log=print).every(0.3)
"""


def test_a_signal_at_the_end_of_a_wait_stops_a_scheduled_worker():
    assert subprocess.run([sys.executable, "-c", PROGRAM], timeout=20).returncode == 0
