"""Initialization of multi-host training."""

import jax

from siamjax.errors import InputError


def join_processes(coordinator: str, processes: int, process: int) -> None:
    """Blocks until all `processes` connect to `coordinator`, the HOST:PORT of process 0.

    Call it before any other use of JAX. It does nothing for one process with no coordinator.
    """
    if not coordinator and (processes, process) == (1, 0):
        return
    if not coordinator.rpartition(":")[2].isdecimal() or process >= processes:
        raise InputError(
            f"process={process}, processes={processes} and coordinator={coordinator!r}; "
            "expected process < processes, and HOST:PORT."
        )
    jax.distributed.initialize(
        coordinator,
        processes,
        process,
        # By default JAX queries cluster metadata services and listens on every interface.
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator,
    )
