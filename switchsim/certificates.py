"""A throwaway certificate authority, for the lab's gNMI."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from railguard.common.files import write_atomically


class Authority:
    """Its own key is never stored."""

    def __init__(self, path: Path) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._write(path, "lab authority", self._key, x509.BasicConstraints(True, 0), 3650)

    def issue(self, name: str, certificate: Path, key: Path, days: int = 3650) -> None:
        """Negative `days` make one that has expired."""
        secret = ec.generate_private_key(ec.SECP256R1())
        names = x509.SubjectAlternativeName([x509.DNSName(name)])
        self._write(certificate, name, secret, names, days)
        form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        write_atomically(key, secret.private_bytes(*form, serialization.NoEncryption()).decode())

    def _write(
        self,
        path: Path,
        name: str,
        key: ec.EllipticCurvePrivateKey,
        extension: x509.ExtensionType,
        days: int,
    ) -> None:
        now = datetime.now(UTC)
        certificate = (
            x509.CertificateBuilder()
            .subject_name(x509.Name.from_rfc4514_string(f"CN={name}"))
            .issuer_name(x509.Name.from_rfc4514_string("CN=lab authority"))
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now + timedelta(days=min(days, 0) - 1))
            .not_valid_after(now + timedelta(days=days))
            .add_extension(extension, critical=False)
            .sign(self._key, hashes.SHA256())
        )
        write_atomically(path, certificate.public_bytes(serialization.Encoding.PEM).decode())
