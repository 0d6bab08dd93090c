"""Published models' files, from Hugging Face or its cache on this machine."""

from collections.abc import Sequence
from pathlib import Path

from glve_cedt.infra.errors import GlveError, InputError


def hub_folder(repository: str, patterns: Sequence[str], way_out: str) -> Path:
    """`way_out` ends the sentence "fetch its files elsewhere and ..."."""
    from huggingface_hub import errors, snapshot_download, utils

    try:
        with utils.disable_progress_bars():
            return Path(snapshot_download(repository, allow_patterns=list(patterns)))
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise InputError(
            f"Hugging Face has no model {repository} that is open to you. Check the name, set HF_TOKEN for a gated "
            f"model, or fetch its files elsewhere and {way_out}."
        ) from None
    except Exception as error:  # the hub's client raises whatever its HTTP library does
        raise GlveError(
            f"Couldn't download {repository} from Hugging Face ({type(error).__name__}). Check the name and the "
            f"connection, or fetch its files elsewhere and {way_out}."
        ) from error
