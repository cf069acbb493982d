"""A stand-in for NVML with two GPUs, for a `PYTHONPATH`.

Its readings were written for the tests, in the units of NVML's manual. No GPU gave them.
"""

import time
from types import SimpleNamespace

NVML_CLOCK_SM = 1
clock = time.monotonic
_BUSY = {
    "UtilizationRates": SimpleNamespace(gpu=97, memory=60),
    "PowerUsage": 290_000,
    "TotalEnergyConsumption": lambda: int(5e9 + 300_000 * clock()),
    "MemoryInfo": SimpleNamespace(total=40 << 30, used=9 << 30),
    "ClockInfo": 1410,
    "MaxClockInfo": 1410,
    "CurrentClocksThrottleReasons": 0,
    "ComputeRunningProcesses": [],
    "Name": "Stand-in",
    "PciInfo": SimpleNamespace(busId="00000000:FF:1F.7"),
}
DEVICES = {
    "GPU-aa11": _BUSY | {"MaxMigDeviceCount": 1, "MigDeviceHandleByIndex": "MIG-cc33"},
    "GPU-bb22": _BUSY
    | {
        "UtilizationRates": SimpleNamespace(gpu=20, memory=5),
        "TotalEnergyConsumption": lambda: int(7e9 + 100_000 * clock()),
        "ClockInfo": 705,
        "CurrentClocksThrottleReasons": 0x48,
    },
    "MIG-cc33": {"MemoryInfo": SimpleNamespace(total=5 << 30, used=1 << 30)},
}


class NVMLError(Exception):
    pass


def nvmlInit():
    pass


def nvmlShutdown():
    pass


def nvmlDeviceGetCount():
    return 2


def nvmlDeviceGetHandleByIndex(index):
    return list(DEVICES)[index]


def nvmlDeviceGetHandleByUUID(uuid):
    if uuid not in DEVICES:
        raise NVMLError("Not Found")
    return uuid


def nvmlDeviceGetUUID(handle):
    return handle


def __getattr__(name):
    if not name.startswith("nvmlDeviceGet"):
        raise AttributeError(name)

    def query(handle, *arguments):
        answer = DEVICES[handle].get(name.removeprefix("nvmlDeviceGet"))
        if answer is None:
            raise NVMLError("Not Supported")
        return answer() if callable(answer) else answer

    return query
