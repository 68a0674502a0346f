"""Every test runs strictly, on an empty disk cache of its own. Nothing here may import torch."""

import itertools
import os
import shutil
import tempfile

import pytest

CACHES = pytest.StashKey()


def pytest_configure(config):
    # Set before collection, because test modules import graphlift; subprocesses inherit both.
    cache = tempfile.mkdtemp(prefix="graphlift-cache-")
    config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))
    os.environ["GRAPHLIFT_CACHE_DIR"] = cache
    os.environ["GRAPHLIFT_STRICT"] = "1"
    config.stash[CACHES] = (os.path.join(cache, str(number)) for number in itertools.count())


def pytest_runtest_setup(item):
    os.environ["GRAPHLIFT_CACHE_DIR"] = next(item.config.stash[CACHES])
