"""Apple's signatures: ES256 by a leaf that chains to a pinned root."""

import base64
import hashlib
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.utils import encode_dss_signature
from cryptography.x509.verification import (
    Criticality,
    ExtensionPolicy,
    PolicyBuilder,
    Store,
    VerificationError,
)

from ackmark.errors import Refused
from ackmark.senders.jws import Jws

LEAF_OID = x509.ObjectIdentifier("1.2.840.113635.100.6.11.1")
INTERMEDIATE_OID = x509.ObjectIdentifier("1.2.840.113635.100.6.2.1")
MAX_CERTIFICATE_CHARACTERS = 8192

_ES256 = ec.ECDSA(hashes.SHA256())
_LEAF_POLICY = ExtensionPolicy.permit_all().require_present(
    x509.AuthorityKeyIdentifier, Criticality.NON_CRITICAL, None
)
_CERTIFICATE_ERRORS = (
    InvalidSignature,
    TypeError,
    ValueError,
    UnsupportedAlgorithm,
    VerificationError,
    x509.DuplicateExtension,
    x509.ExtensionNotFound,
    x509.InvalidVersion,
    x509.UnsupportedGeneralNameType,
)


@dataclass(frozen=True)
class Chain:
    certificates: tuple[x509.Certificate, ...]
    """Leaf, intermediate, root."""
    key: ec.EllipticCurvePublicKey
    key_version: str
    not_before: datetime
    not_after: datetime


class ChainVerifier:
    def __init__(self, roots: Collection[str]) -> None:
        self._roots = roots
        self._validated: dict[tuple[str, ...], Chain] = {}

    def verify(self, jws: Jws) -> Chain:
        """Certificates are judged at `signedDate`, so old signatures outlive their leaf."""
        x5c = _x5c(jws)
        signed_at = _signed_at(jws)
        chain = self._validated.get(x5c) or self.validate(x5c, signed_at)
        if not chain.not_before <= signed_at <= chain.not_after:
            raise Refused("chain")
        _check_signature(jws, chain.key)
        # The signature covers `x5c`, so only Apple can add to these, one for each of its leaves.
        self._validated[x5c] = chain
        return chain

    def validate(self, x5c: tuple[str, ...], at: datetime) -> Chain:
        try:
            encoded = [base64.b64decode(text, validate=True) for text in x5c]
            if hashlib.sha256(encoded[2]).hexdigest() not in self._roots:
                raise Refused("chain")
            leaf, intermediate, root = path = tuple(map(x509.load_der_x509_certificate, encoded))
            leaf.extensions.get_extension_for_oid(LEAF_OID)
            intermediate.extensions.get_extension_for_oid(INTERMEDIATE_OID)
            # The verifier starts from the leaf, and so would first use the intermediate's key,
            # which a forger can choose to be very slow.
            intermediate.verify_directly_issued_by(root)
            key = leaf.public_key()
            verifier = (
                PolicyBuilder()
                .store(Store([root]))
                .time(at)
                .max_chain_depth(1)
                .extension_policies(
                    ca_policy=ExtensionPolicy.webpki_defaults_ca(), ee_policy=_LEAF_POLICY
                )
                .build_client_verifier()
            )
            built = verifier.verify(leaf, [intermediate]).chain
        except _CERTIFICATE_ERRORS:
            raise Refused("chain") from None
        is_p256 = isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name == "secp256r1"
        if tuple(built) != path or not is_p256:
            raise Refused("chain")
        assert isinstance(key, ec.EllipticCurvePublicKey)
        return Chain(
            certificates=path,
            key=key,
            key_version=hashlib.sha256(encoded[0]).hexdigest()[:16],
            not_before=max(certificate.not_valid_before_utc for certificate in path),
            not_after=min(certificate.not_valid_after_utc for certificate in path),
        )


def _x5c(jws: Jws) -> tuple[str, ...]:
    match jws.header.get("x5c"):
        case [str(), str(), str()] as x5c if max(map(len, x5c)) <= MAX_CERTIFICATE_CHARACTERS:
            return tuple(x5c)
    raise Refused("chain")


def _signed_at(jws: Jws) -> datetime:
    milliseconds = jws.claims.get("signedDate")
    if milliseconds is None:
        return datetime.now(UTC)
    try:
        return datetime.fromtimestamp(milliseconds // 1000, UTC)
    except (TypeError, ValueError, OverflowError, OSError):
        raise Refused("malformed") from None


def _check_signature(jws: Jws, key: ec.EllipticCurvePublicKey) -> None:
    if len(jws.signature) != 64:
        raise Refused("signature")
    r, s = int.from_bytes(jws.signature[:32]), int.from_bytes(jws.signature[32:])
    try:
        key.verify(encode_dss_signature(r, s), jws.signed, _ES256)
    except InvalidSignature:
        raise Refused("signature") from None
