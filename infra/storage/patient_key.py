"""The secret that turns a patient's id into a pseudonym. Without it, nobody can test a guess of the id."""

import hmac
import os
import secrets

from glve_cedt.infra.errors import InputError
from glve_cedt.infra.storage.files import atomic
from glve_cedt.infra.storage.locks import exclusive
from glve_cedt.infra.storage.workspace import KEY_CHECK_FILE, KEY_FILE, Workspace

VARIABLE = "GLVE_PATIENT_KEY"
MIN_CHARACTERS = 16
CONSEQUENCE = "Under another key, patients that a model was trained on would count as unseen."


def patient_key(workspace: Workspace) -> bytes:
    """Return the key in the environment, or else the workspace's key, which is created once, on first use."""
    with exclusive(workspace, "patient-key"):
        origin = VARIABLE if os.environ.get(VARIABLE) else workspace.root / KEY_FILE
        text = (os.environ.get(VARIABLE) or _stored_key(workspace)).strip()
        if len(text) < MIN_CHARACTERS:
            raise InputError(f"{origin} is too short for a key. Give at least {MIN_CHARACTERS} random characters.")
        key = text.encode()
        check = workspace.root / KEY_CHECK_FILE
        if not check.exists():
            with atomic(check) as partial:
                partial.write_text(key_check(key))
        if check.read_text() != key_check(key):
            raise InputError(
                f"{origin} is not the key that {workspace.root} has hashed its patients with. {CONSEQUENCE} "
                f"Restore that key, or use a new workspace. To change it all the same, delete {KEY_CHECK_FILE} there."
            )
    return key


def key_check(key: bytes) -> str:
    """Return a hash that is safe to store anywhere: it tells whether two keys are the same, and nothing else."""
    return pseudonym(key, KEY_CHECK_FILE)


def _stored_key(workspace: Workspace) -> str:
    path = workspace.root / KEY_FILE
    if not path.exists():
        if (workspace.root / KEY_CHECK_FILE).exists() or any(workspace.manifests.glob("dicom-*")):
            raise InputError(
                f"{path} is gone, and this workspace has patients that were hashed with a key. {CONSEQUENCE} "
                f"Restore it from your backup, set {VARIABLE} to it, or use a new workspace."
            )
        with atomic(path) as partial:
            partial.touch(0o600)
            partial.write_text(secrets.token_hex(32))
    return path.read_text()


def pseudonym(key: bytes, identifier: str) -> str:
    return hmac.new(key, identifier.encode(errors="surrogateescape"), "sha256").hexdigest()[:24]
