"""A request's image files. They stay in memory, and no message quotes them or their names."""

from collections.abc import AsyncGenerator

from fastapi import HTTPException, Request
from starlette.datastructures import FormData
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from glve_cedt.components.data.records import VIEWS

MAX_REQUEST_BYTES = 100 * 2**20  # two uncompressed DICOM files from the largest detectors take 80 MB
TOO_LARGE = f"The upload is over the limit of {MAX_REQUEST_BYTES // 2**20} MB for a study. Send smaller files."
FIELDS = (*VIEWS, "image1", "image2")  # the last two state no view
USAGE = (
    "Send files as `frontal` and `lateral` or, where you don't know the view, as `image1` and `image2`, "
    "as in: curl -F frontal=@image.png"
)


class _MemoryParser(MultiPartParser):
    spool_max_size = MAX_REQUEST_BYTES  # Starlette would move any file over 1 MB to disk
    complete = False

    def on_end(self) -> None:
        self.complete = True


async def read_uploads(request: Request) -> dict[str, bytes]:
    """Each file's bytes by its form field, in the order of FIELDS."""
    form = await _read_form(request)
    files = {}
    for field, value in form.multi_items():
        if field not in FIELDS or len(form.getlist(field)) > 1:
            raise HTTPException(422, f"The form has an unknown or repeated field. {USAGE}")
        if isinstance(value, str):
            if value:
                raise HTTPException(422, f"`{field}` holds text and not a file. {USAGE}")
        elif value.filename or value.size:  # an HTML form sends an unused input as a nameless, empty file
            files[field] = await value.read()
    if not files:
        raise HTTPException(422, f"There is no image. {USAGE}")
    return {field: files[field] for field in FIELDS if field in files}


async def _read_form(request: Request) -> FormData:
    if int(request.headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
        raise HTTPException(413, TOO_LARGE)
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise HTTPException(415, f"The body is not multipart/form-data. {USAGE}")
    parser = _MemoryParser(request.headers, _limited_body(request))
    try:
        form = await parser.parse()
    except MultiPartException as error:
        raise HTTPException(400, f"{error.message} {USAGE}") from None
    except ClientDisconnect:
        form = FormData()
    if not parser.complete:  # otherwise a lateral image that was cut off would count as not given
        raise HTTPException(400, "The form is cut short. Send it again.")
    return form


async def _limited_body(request: Request) -> AsyncGenerator[bytes, None]:
    """A chunked body declares no length, so it is counted as it comes."""
    size = 0
    async for chunk in request.stream():
        size += len(chunk)
        if size > MAX_REQUEST_BYTES:
            raise HTTPException(413, TOO_LARGE)
        yield chunk
