"""Published models' files, from Hugging Face or its cache on this machine."""

from functools import cache, partial
from pathlib import Path

from glve_cedt.infra.errors import GlveError, InputError


@cache
def hub_folder(repository: str, patterns: tuple[str, ...], way_out: str) -> Path:
    """A process asks once, so a run trains on the files that it checked at its start.

    `way_out` ends the sentence "fetch its files elsewhere and ...".
    """
    from huggingface_hub import errors, snapshot_download, utils

    download = partial(snapshot_download, repository, allow_patterns=list(patterns))
    try:
        with utils.disable_progress_bars():
            try:
                return Path(download())
            except errors.LocalEntryNotFoundError:  # the hub may have named a revision, and then failed to give it
                return Path(download(local_files_only=True))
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
