"""Reaching a scheduler that runs already."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

from distributed import Client, Security

from pilot_dask.engine.progress import silenced_dask
from pilot_dask.errors import InputError

ANSWER_SECONDS = 5.0


def reach(address: str | None, file: str | None, security: Security) -> str:
    """The full address of the scheduler, once it has answered."""
    has_certificate = bool(security.tls_ca_file and security.tls_client_cert)
    address = address or _address_in(Path(str(file)))
    if "://" not in address:
        address = f"{'tls' if has_certificate else 'tcp'}://{address}"
    if not _has_host_and_port(address):
        raise InputError(f"{address!r} is no scheduler address. Write it as tls://HOST:8786.")
    if address.startswith("tls://") and not has_certificate:
        raise InputError(f"The scheduler at {address} admits only clients with its certificate. Add --tls FOLDER.")
    if address.startswith("tcp://") and security.require_encryption:
        raise InputError(f"{address} is not encrypted, though TLS was asked for. Write it with tls://.")
    # In a thread, because a notebook's own event loop is running in this one.
    with ThreadPoolExecutor(1) as pool, silenced_dask():
        pool.submit(asyncio.run, _greet(address, security)).result()
    return address


def _has_host_and_port(address: str) -> bool:
    try:
        parts = urlsplit(address)
        return bool(parts.hostname and parts.port)
    except ValueError:
        return False


async def _greet(address: str, security: Security) -> None:
    """Connect once, as a client that can be interrupted: an ordinary one waits for ever on an open, silent port."""
    client = Client(address, security=security, timeout=2 * ANSWER_SECONDS, set_as_default=False, asynchronous=True)
    try:
        async with asyncio.timeout(ANSWER_SECONDS):
            await client
    except TimeoutError:
        raise InputError(
            f"No scheduler answered at {address} within {ANSWER_SECONDS:g} s. "
            "Check the address, that the scheduler runs, and whether it uses TLS."
        ) from None
    except Exception:
        raise InputError(
            f"The connection to {address} was refused. Check that it is a Dask scheduler and not a worker, "
            "and that --tls names the certificates that it was started with."
        ) from None
    finally:
        await client.close()


def _address_in(file: Path) -> str:
    # A script may have started the scheduler only a moment ago.
    deadline = time.monotonic() + ANSWER_SECONDS
    while True:
        try:
            return str(json.loads(file.read_text())["address"])
        except (OSError, ValueError, LookupError, TypeError):
            if time.monotonic() > deadline:
                raise InputError(
                    f"{file} is missing or is no scheduler file. A scheduler writes one when given --scheduler-file."
                ) from None
            time.sleep(0.1)
