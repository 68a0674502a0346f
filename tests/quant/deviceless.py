"""Builds cuDNN plans with no GPU: `python -m tests.quant.deviceless ARCHITECTURE RESULTS [CASE ...]`.

cuDNN takes a written description of a device in place of a handle. It still hands each compiled kernel to the
driver, so the caller puts a stand-in for libcuda on the library path. Nothing here prints.
"""

import json
import logging.handlers
import sys
from pathlib import Path

from graphlift_quant import CudnnError
from graphlift_quant.cuda import frontend, plans
from tests.quant import cases
from tests.quant.lowered import lowered

# Written by hand, not dumped from a card.
A100 = {
    "deviceName": "synthetic",
    "deviceVer": 800,
    "driverVer": 13000,
    "multiProcessorCount": 108,
    "warpSize": 32,
    "maxSharedMemoryPerBlock": 49152,
    "maxSharedMemoryPerBlockOptin": 166912,
    "oversizedSharedMemoryPerBlock": 0,
    "reservedSharedMemoryPerBlock": 1024,
    "maxRegistersPerSM": 65536,
    "regsPerBlock": 65536,
    "maxCtasPerSM": 32,
    "maxThreadsPerBlock": 1024,
    "maxThreadsPerSM": 2048,
    "maxBlockSize": [1024, 1024, 64],
    "maxGridSize": [2147483647, 65535, 65535],
    "totalGlobalMem": 40 << 30,
    "l2CacheSize": 40 << 20,
    "memoryBusWidth": 5120,
    "memClockRateKHz": 2619000,
    "smClockRateKHz": 1980000,
    "supportCoopLaunch": 1,
    "pciDeviceId": 0,
    "cudaDeviceId": 0,
    "isTccDriver": 0,
}
H100 = A100 | {
    "deviceVer": 900,
    "multiProcessorCount": 132,
    "maxSharedMemoryPerBlockOptin": 232448,
    "l2CacheSize": 50 << 20,
}
PROFILES = {"sm80": A100, "sm90": H100}


def build(name, device):
    calls = []
    with lowered(calls.append):
        cases.FUSED[name]().bind()()
    (call,) = calls
    log = logging.handlers.BufferingHandler(10_000)
    plans.logger.addHandler(log)
    try:
        plan = plans.build_plan(call.fusion(), device_property=device)
        outcome = {"config": plan.config, "plan_bytes": len(plan.graph.serialize())}
    except CudnnError as error:
        outcome = {"error": str(error)}
    plans.logger.removeHandler(log)
    return outcome | {"log": [(record.levelname, record.getMessage()) for record in log.buffer]}


if __name__ == "__main__":
    architecture, results, *names = sys.argv[1:]
    plans.logger.setLevel(logging.DEBUG)
    device = frontend.load().create_device_properties(json.dumps(PROFILES[architecture]))
    Path(results).write_text(json.dumps({name: build(name, device) for name in names or cases.FUSED}))
