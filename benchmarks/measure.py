"""Run one measurement in a fresh single-threaded process."""

import os
import pickle
import resource
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

ONE_THREAD = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"], "1"
)


def fresh(function, *args, release=None):
    """Return the dict that `function` gives in a new process, with its peak memory as "MB".

    `release` is a folder that holds another bcopt, which that process then imports.
    """
    if release and not Path(release, "bcopt").is_dir():
        raise FileNotFoundError(f"{release} holds no folder bcopt.")
    with TemporaryDirectory() as folder:
        path = Path(folder, "call.pickle")
        path.write_bytes(pickle.dumps((function, args)))
        run([sys.executable, __file__, path], {"PYTHONPATH": str(release)} if release else {})
        return pickle.loads(path.read_bytes())


def warm_up():
    """Finish the imports and load the compiled loops, which a process does only once."""
    import bcopt

    X, y = bcopt.load_table("wine")
    for method in ("tan", "bcom", bcopt.formulations.exact_dag("bic", 3)):
        bcopt.BayesNetClassifier(method).fit(X, y)
    bcopt.BayesNet().fit(X.iloc[:, :8])


def run(command, variables=None):
    """Return a command's output, and show its errors only if it fails."""
    environment = os.environ | ONE_THREAD | (variables or {})
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command[0]} ended with code {done.returncode}:\n{done.stderr}")
    return done.stdout


def cause(error):
    """Return the first sentence of the exception that ended a process of `fresh`."""
    return str(error).split("Error: ")[-1].split(". ")[0].strip()


def cpu_seconds(work):
    """Return the median CPU time of five calls, or of as many as start within three seconds."""
    times = []
    while len(times) < 5 and sum(times) < 3:
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return median(times)


def _peak_megabytes():
    # On Linux, getrusage would include the parent's peak.
    if (status := Path("/proc/self/status")).exists():
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


if __name__ == "__main__":
    with open(sys.argv[1], "rb") as file:
        function, args = pickle.load(file)
    result = function(*args) | {"MB": _peak_megabytes()}
    Path(sys.argv[1]).write_bytes(pickle.dumps(result))
