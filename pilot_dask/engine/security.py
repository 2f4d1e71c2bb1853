"""Who may talk to a cluster: mutual TLS, its certificates, and no web pages."""

import os
import ssl
from datetime import UTC, datetime, timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pilot_dask.errors import InputError

if TYPE_CHECKING:
    from distributed import Security

LOOPBACK = "127.0.0.1"
# The names in a Kubernetes TLS secret, so that a mounted one is such a folder.
FILES = {"ca-file": "ca.crt", "cert": "tls.crt", "key": "tls.key"}
# Every Dask server opens an HTTP port, dashboard or not. These keep it on loopback, and empty.
HTTP_ADDRESS = f"{LOOPBACK}:0"
NO_DASHBOARD = ["--no-dashboard", "--dashboard-address", HTTP_ADDRESS]
NO_ROUTES: dict[str, list[str]] = {"distributed.scheduler.http.routes": [], "distributed.worker.http.routes": []}
NO_ROUTES_ENVIRONMENT = {"DASK_" + name.upper().replace(".", "__"): "[]" for name in NO_ROUTES}


def require_extra(module: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise InputError(
            f"{purpose} needs {module}. Install the `cluster` extra: pip install '.[cluster]' in the source folder."
        )


def tls_files(folder: str | None, *given: str | None) -> dict[str, str]:
    """The authority, certificate and key, checked: those `given`, else those in `folder`."""
    files = {}
    for (role, name), file in zip(FILES.items(), given or [None] * len(FILES)):
        if not file and not folder:
            raise InputError(f"--tls-{role} is missing. Give --tls-ca-file, --tls-cert and --tls-key, or --tls FOLDER.")
        path = Path(file or Path(str(folder), name)).expanduser().absolute()
        if not path.is_file():
            raise InputError(f"There is no file {path}. `pilot-dask cluster certificates FOLDER` makes a set.")
        files[role] = str(path)
    try:
        ssl.create_default_context(cafile=files["ca-file"]).load_cert_chain(files["cert"], files["key"], password="")
    except OSError as error:
        raise InputError(
            f"Cannot use {', '.join(files.values())}: they must be readable PEM files, "
            f"and the key that of the certificate, without a password ({error})."
        ) from None
    return files


def security_of(files: dict[str, str]) -> "Security":
    from distributed import Security

    roles = ("client", "scheduler", "worker")
    pairs = {f"tls_{role}_{part}": files[part] for role in roles for part in ("cert", "key")}
    return Security(require_encryption=True, tls_ca_file=files["ca-file"], **pairs)


def write_certificates(location: str | os.PathLike[str], days: int = 365) -> Path:
    """A new authority, and one certificate for all members of a cluster.

    The authority's key is never stored, so nobody can make another certificate that the cluster trusts.
    """
    require_extra("cryptography", "Making certificates")
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    folder = Path(location)
    if folder.is_file() or any((folder / name).exists() for name in FILES.values()):
        raise InputError(f"{folder} holds certificates already, or is a file. Choose another folder.")
    authority, member = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    contents = [_certificate(key, authority, days).public_bytes(Encoding.PEM) for key in (authority, member)]
    contents.append(member.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name, content in zip(FILES.values(), contents):
        (folder / name).touch(mode=0o600)
        (folder / name).write_bytes(content)
    return folder


def _certificate(key: Any, authority: Any, days: int) -> Any:
    from cryptography import x509
    from cryptography.hazmat.primitives.hashes import SHA256

    issuer, member = (x509.Name.from_rfc4514_string(f"CN=pilot-dask {name}") for name in ("authority", "member"))
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        issuer_name=issuer,
        subject_name=issuer if key is authority else member,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        # Another host's clock may be behind.
        not_valid_before=now - timedelta(days=1),
        not_valid_after=now + timedelta(days=days),
    )
    return builder.add_extension(x509.BasicConstraints(key is authority, None), critical=True).sign(authority, SHA256())
