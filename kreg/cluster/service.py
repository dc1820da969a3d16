"""Starts Dask's servers: a worker that offers a device_worker, and the scheduler of `--cluster local`."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable
from typing import Any
from urllib.parse import urlsplit

from kreg.cluster.access import CONNECT_SECONDS, LOOPBACK, ClusterAccess, is_loopback
from kreg.cluster.worker import DeviceWorker
from kreg.core.errors import KregError

_NO_DASHBOARD = {"dashboard": False, "dashboard_address": f"{LOOPBACK}:0"}
_log = logging.getLogger("kreg")


async def greet(access: ClusterAccess, role: str) -> None:
    """Asks the scheduler who it is, so that a wrong address or certificate gets a plain message."""
    from distributed import rpc

    arguments = access.security(role).get_connection_args(role)
    try:
        async with rpc(access.address(), connection_args=arguments, timeout=CONNECT_SECONDS) as scheduler:
            identity = await asyncio.wait_for(scheduler.identity(), 2 * CONNECT_SECONDS)
    except Exception as error:
        raise access.unreachable(error) from None
    if identity.get("type") != "Scheduler":
        raise KregError(f"{access.address()} is a Dask {identity.get('type')}; give the scheduler's address")
    own = urlsplit(identity["address"])
    if own.scheme == "tcp" and not (is_loopback(own.hostname or "") or access.insecure):
        remedy = f"start it with --host {LOOPBACK}, or with TLS"
        _log.warning("the scheduler also listens on %s, where anyone can send code to run; %s", own.geturl(), remedy)


@contextlib.asynccontextmanager
async def offering(access: ClusterAccess, device_worker: DeviceWorker, port: int | None = None) -> AsyncIterator[Any]:
    """A Dask worker that has joined the scheduler. It listens only on the interface that leads there."""
    from distributed import Worker

    protocol, host, _ = access.endpoint()
    worker = Worker(
        access.address(),
        host=(host if ":" in host else LOOPBACK) if is_loopback(host) else None,
        port=port,
        protocol=protocol,
        security=access.security("worker"),
        nthreads=1,
        memory_limit=0,
        death_timeout=4 * CONNECT_SECONDS,
        **_NO_DASHBOARD,
    )
    worker.kreg_worker = device_worker
    try:
        await worker.start()
    except (OSError, RuntimeError) as error:
        raise KregError(f"the worker could not start: {error.__cause__ or error}") from None
    try:
        yield worker
    finally:
        device_worker.close()
        await worker.close()


@contextlib.asynccontextmanager
async def local_scheduler() -> AsyncIterator[ClusterAccess]:
    from distributed import Scheduler
    from distributed.security import Security

    plain = Security(require_encryption=False)
    async with Scheduler(host=LOOPBACK, port=0, protocol="tcp", security=plain, **_NO_DASHBOARD) as scheduler:
        yield ClusterAccess(scheduler.address)


async def serve(
    access: ClusterAccess, device_worker: DeviceWorker, port: int | None, on_joined: Callable[[str], None]
) -> None:
    """Works until the scheduler goes away."""
    await greet(access, "worker")
    async with offering(access, device_worker, port) as worker:
        on_joined(worker.address)
        await worker.finished()
