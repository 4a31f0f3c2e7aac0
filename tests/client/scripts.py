"""Runs a script in an interpreter of its own, for what concerns a whole process."""

import subprocess
import sys

from tests.support.servers import child_environment


def run_script(script, *arguments, **variables):
    """Returns what it printed."""
    command = [sys.executable, "-c", script, *arguments]
    environment = child_environment(**variables)
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout
