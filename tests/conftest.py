"""Every test runs strictly, on a disk cache of this run's own. Nothing here may import torch."""

import os
import shutil
import tempfile


def pytest_configure(config):
    # Set before collection, because test modules import graphlift; subprocesses inherit both.
    cache = tempfile.mkdtemp(prefix="graphlift-cache-")
    config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))
    os.environ["GRAPHLIFT_CACHE_DIR"] = cache
    os.environ["GRAPHLIFT_STRICT"] = "1"
