"""Setting a worker process up: its logs, its memory and its threads."""

import ctypes
import gc
import logging
import platform
import sys
from datetime import UTC, datetime
from typing import Any

import orjson
from threadpoolctl import threadpool_limits

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_MIB = 1 << 20


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage().encode(errors="replace").decode(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            trace = self.formatException(record.exc_info)
            entry["exception"] = trace.encode(errors="replace").decode()
        return orjson.dumps(entry, option=orjson.OPT_UTC_Z).decode()


def log_configuration(level: str) -> dict[str, Any]:
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"json": {"()": f"{__name__}.JsonLines"}},
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "json"}},
        "root": {"handlers": ["stderr"], "level": "WARNING"},
        "loggers": {name: {"level": level.upper()} for name in ("calibrant", "uvicorn")},
    }


def tune_process() -> None:
    threadpool_limits(1)  # workers are the parallelism
    # A full collection would walk every imported module: a pause of tens of milliseconds.
    gc.collect()
    gc.freeze()
    # By default, a thread that parses a file could keep the event loop waiting 5 ms at a time.
    sys.setswitchinterval(0.0005)
    if platform.libc_ver()[0] == "glibc":
        # It would hand each large buffer back to the kernel, and fault it in again for the next
        # request. That took a third of the time of a call with 100,000 scores.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * _MIB)
        libc.mallopt(_M_TRIM_THRESHOLD, 128 * _MIB)
