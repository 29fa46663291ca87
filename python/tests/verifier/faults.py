"""The ways in which a repository can fail, and the two checks that all parts use."""

import hashlib

import nacl.exceptions
import nacl.signing

GRAVEST_FIRST = ["UNSUPPORTED", "TAMPERED", "CHAIN_BROKEN", "UNTRUSTED", "UNPINNED", "OK"]


class Fault(Exception):
    def __init__(self, status, message):
        super().__init__(f"{status}: {message}")
        self.status = status


def require(holds, message, status="TAMPERED"):
    if not holds:
        raise Fault(status, message)


def object_id(data):
    return "v1:" + hashlib.sha256(data).hexdigest()


def require_signature(key, signature, *lines):
    """libsodium's equation is not cofactored, which only crafted signatures can tell."""
    message = "".join(f"{line}\n" for line in lines).encode()
    try:
        nacl.signing.VerifyKey(bytes.fromhex(key)).verify(message, signature)
    except nacl.exceptions.CryptoError:
        raise Fault("TAMPERED", f"a bad signature by {key}") from None
