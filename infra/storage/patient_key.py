"""The secret that turns a patient's id into a pseudonym. Without it, nobody can test a guess of the id."""

import hmac
import os
import secrets

from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.files import atomic
from glve_cedt.infra.storage.locks import exclusive
from glve_cedt.infra.storage.workspace import Workspace

VARIABLE = "GLVE_PATIENT_KEY"
FILE = "patient.key"
MIN_CHARACTERS = 16


def patient_key(workspace: Workspace) -> bytes:
    """From the environment, or else the workspace's own, which is made when it is first needed."""
    key, origin = os.environ.get(VARIABLE), VARIABLE
    if not key:
        path = workspace.root / FILE
        with exclusive(workspace, "patient-key"):
            if not path.exists():
                with atomic(path) as partial:
                    partial.touch(0o600)
                    partial.write_text(secrets.token_hex(32))
        key, origin = path.read_text(), str(path)
    if len(key.strip()) < MIN_CHARACTERS:
        raise InputError(f"{origin} is too short for a key. Give at least {MIN_CHARACTERS} random characters.")
    return key.strip().encode()


def pseudonym(key: bytes, identifier: str) -> str:
    return hmac.new(key, identifier.encode(errors="surrogateescape"), "sha256").hexdigest()[:24]
