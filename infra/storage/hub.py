"""Published models' files, from Hugging Face or its cache on this machine.

A process looks each model up once, so a run trains on the files that it checked at its start. `way_out` is the
error message's last advice, such as "pass --set reader.backbone=FOLDER".
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

from glve_cedt.infra.errors import GlveError, InputError


@cache
def hub_file(repository: str, name: str, way_out: str) -> Path:
    from huggingface_hub import hf_hub_download

    with _explained(repository, way_out):
        return Path(hf_hub_download(repository, name))


@cache
def hub_folder(repository: str, patterns: tuple[str, ...], way_out: str) -> Path:
    from huggingface_hub import errors, snapshot_download

    download = partial(snapshot_download, repository, allow_patterns=list(patterns))
    with _explained(repository, way_out):
        try:
            return Path(download())
        except errors.LocalEntryNotFoundError:  # a mirror may name a revision, and then fail to list its files
            return Path(download(local_files_only=True))


@contextmanager
def _explained(repository: str, way_out: str) -> Iterator[None]:
    from huggingface_hub import errors, utils

    try:
        with utils.disable_progress_bars():
            yield
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise InputError(
            f"Hugging Face has no model {repository} that is open to you. Check the name, set HF_TOKEN for a gated "
            f"model, or fetch its files elsewhere and {way_out}."
        ) from None
    except Exception as error:  # the hub's client raises whatever its HTTP library does
        raise GlveError(
            f"Couldn't download {repository} from Hugging Face ({type(error).__name__}). Check the name and the "
            f"connection. Without one, run `glve download weights` elsewhere and share its HF_HOME, or {way_out}."
        ) from error
