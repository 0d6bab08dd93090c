"""`glve serve`: one model behind a REST route, a health route and a page, on loopback. Uploads stay in memory."""

import asyncio
import base64
import hashlib
import io
import logging
import secrets
import socket
import warnings
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, HTTPException, Request
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import HTMLResponse
from jinja2 import Environment, FileSystemLoader
from PIL import Image
from starlette.datastructures import FormData
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from glve_cedt.components.data.images.dicom_headers import StudyFacts
from glve_cedt.components.data.images.loading import load_radiograph
from glve_cedt.components.data.images.views import check_image_count
from glve_cedt.components.data.records import VIEWS
from glve_cedt.components.inference.account import StudyAccount, known_patients
from glve_cedt.components.inference.prediction import Prediction
from glve_cedt.components.inference.predictor import Predictor
from glve_cedt.components.inference.study_images import GivenImage, NotAChest
from glve_cedt.components.monitoring.log import LogEntry, PredictionLog, messages_of
from glve_cedt.infra.errors import GlveError, InputError
from glve_cedt.infra.servers import HOST
from glve_cedt.infra.storage.files import digest

PREVIEW_SIDE = 768
GRACE_SECONDS = 3
POLICY = "default-src 'none'; connect-src 'self'; img-src data:; style-src 'unsafe-inline'; script-src 'nonce-{}'"
MAX_REQUEST_BYTES = 100 * 2**20  # two uncompressed DICOM files from the largest detectors take 80 MB
TOO_LARGE = f"The upload is over the limit of {MAX_REQUEST_BYTES // 2**20} MB for a study. Send smaller files."
FIELDS = (*VIEWS, "image1", "image2")  # the last two state no view
USAGE = (
    "Send files as `frontal` and `lateral` or, where you don't know the view, as `image1` and `image2`, "
    "as in: curl -F frontal=@image.png"
)

log = logging.getLogger(__name__)


def run_server(current: Callable[[], Predictor], port: int, into: PredictionLog | None) -> None:
    """Returns after Ctrl-C, once the requests under way are answered or have had their grace."""
    # What these libraries say about a malformed upload may quote it.
    warnings.filterwarnings("ignore", module="pydicom")
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)
    config = uvicorn.Config(
        create_app(current, into),
        log_level="warning",
        access_log=False,
        ws="none",
        lifespan="off",
        timeout_graceful_shutdown=GRACE_SECONDS,
    )
    with socket.create_server((HOST, port)) as listener, suppress(KeyboardInterrupt):
        log.info("Serving %s at http://%s:%d for research only. Ctrl-C stops it.", current().name, HOST, port)
        uvicorn.Server(config).run([listener])


def create_app(current: Callable[[], Predictor], into: PredictionLog | None = None) -> FastAPI:
    """`current` gives the model to use. With a log, a study is answered only once it is in there."""
    app = FastAPI(openapi_url=None)  # and so no Swagger page, which comes from a CDN
    # Loopback is not enough: a web page can point its own host name at 127.0.0.1.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"])
    template = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True).get_template("page.html")
    turn = asyncio.Lock()  # torch uses every core for one study, and a decoded image can take hundreds of MB

    def served() -> Predictor:
        try:
            return current()
        except GlveError as error:
            raise HTTPException(503, str(error)) from None

    @app.get("/")
    async def page() -> HTMLResponse:
        nonce, predictor = secrets.token_urlsafe(), served()
        limit = {"max_bytes": MAX_REQUEST_BYTES, "too_large": TOO_LARGE}
        html = template.render(model=predictor, knows=_known_patients(predictor), nonce=nonce, **limit)
        return HTMLResponse(html, headers={"Content-Security-Policy": POLICY.format(nonce)})

    @app.get("/health")
    async def health() -> dict[str, Any]:
        predictor = served()
        return {"status": "ok", "model": predictor.name, "synthetic": predictor.synthetic}

    @app.post("/predict")
    async def predict(
        request: Request, previews: bool = False, style: str | None = None, input_check: bool | None = None
    ) -> dict[str, Any]:
        try:
            chosen = served().with_options(style, input_check)
            files = await _read_uploads(request)
            async with turn:
                return await asyncio.to_thread(_answer, chosen, files, previews, into)
        except InputError as error:
            raise HTTPException(422, str(error)) from None
        except (GlveError, OSError) as error:
            log.error("A study was not answered, since it can't be logged: %s", error)
            raise HTTPException(503, "The prediction log can't be written. See the server's messages.") from None
        except asyncio.CancelledError:
            raise HTTPException(503, "The server is stopping.") from None

    return app


class _MemoryParser(MultiPartParser):
    spool_max_size = MAX_REQUEST_BYTES  # Starlette would move any file over 1 MB to disk
    complete = False

    def on_end(self) -> None:
        self.complete = True


async def _read_uploads(request: Request) -> dict[str, bytes]:
    """Each file's bytes by its form field, in the order of FIELDS. No message quotes a file or its name."""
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


def _answer(
    predictor: Predictor, files: dict[str, bytes], previews: bool, into: PredictionLog | None
) -> dict[str, Any]:
    check_image_count(len(files))
    images = {field: load_radiograph(data, f"The {field} file") for field, data in files.items()}
    given = [GivenImage(image, field if field in VIEWS else "") for field, image in images.items()]
    prediction: Prediction | NotAChest
    try:
        study = predictor.prepare(given)
        prediction, facts = predictor.read_batch([study], with_crops=True)[0], study.facts
    except NotAChest as refusal:
        prediction, facts = refusal, StudyFacts.of(next(iter(images.values())).header)
    if into:
        name = facts.uid or digest(sorted(hashlib.sha256(data).hexdigest() for data in files.values()))
        try:
            into.add(predictor, [LogEntry(name, "", facts, prediction, messages_of(prediction))])
        except InputError as error:  # it is no fault of the caller's, and its message has a path
            raise GlveError(str(error)) from error
    if isinstance(prediction, InputError):
        raise prediction
    document = predictor.document(prediction, list(images))
    if previews:
        document["account"] = StudyAccount.of(document).to_json() | {"knows": _known_patients(predictor)}
        document["maps"] = {name: heat.astype(float).round(3).tolist() for name, heat in prediction.maps.items()}
        for view in document["views"]:
            view["preview"] = _preview(images[view["source"]].image)
    return document


def _known_patients(predictor: Predictor) -> str:
    return known_patients(predictor.model.reader.description if predictor.model.reader else None)


def _preview(image: Image.Image) -> str:
    """The decoded image as a data URI: a browser can't show DICOM, and shows 12 bits in 16 as black."""
    image.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE))
    file = io.BytesIO()
    image.save(file, "PNG")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
