"""Starts ranks on this machine: as root or not, and on however few cores."""

import os

TRANSPORTS = {"shared-memory": "self,vader", "tcp": "self,tcp"}


def mpirun(ranks: int, transport: str = "shared-memory", seconds: int = 120) -> list[str]:
    """The words before a program's. A hang ends at the timeout, as a failure."""
    settings = {
        "pml": "ob1",
        "btl": TRANSPORTS[transport],
        "btl_tcp_if_include": "lo",
        "oob_tcp_if_include": "lo",
        "btl_vader_single_copy_mechanism": "none",  # which containers often forbid
        "mpi_yield_when_idle": int(ranks > len(os.sched_getaffinity(0))),
        "odls_base_sigkill_timeout": 0,  # or each failure takes two seconds to report
    }
    return [
        *f"timeout {seconds} mpirun -n {ranks} --quiet --oversubscribe --allow-run-as-root".split(),
        *(str(word) for setting in settings.items() for word in ("--mca", *setting)),
    ]
