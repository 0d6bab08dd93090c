"""A flow as Prefect's UI shows it: a form with a description for each parameter, and errors in that form's terms."""

import inspect
import logging
import re
from collections.abc import Callable, Collection
from datetime import UTC, datetime
from functools import wraps
from typing import Any

from prefect import Flow, flow
from prefect.exceptions import FailedRun
from prefect.runtime import deployment, flow_run
from prefect.states import Failed

from glve_cedt.flows.runtime.request import DESCRIPTIONS, takes_request
from glve_cedt.flows.runtime.supervision import supervised
from glve_cedt.infra.errors import GlveError, InputError

OPTION = re.compile(r"(?<![\w-])--([a-z][a-z0-9-]*)")
PARAMETER_OF = {
    "set": "overrides",
    "column": "columns",
    "try": "tries",
    "tag": "tags",
    "no-input-check": "input_check=false",
}


def pipeline_flow(name: str, *fields: str, **described: str) -> Callable[[Callable[..., Any]], Flow[..., Any]]:
    """Make a function a supervised flow. It takes the request's `fields`, by default all, and its own parameters."""

    def decorate(function: Callable[..., Any]) -> Flow[..., Any]:
        flat = supervised(takes_request(*fields)(function))
        parameters = list(inspect.signature(flat).parameters)
        form = _failing_plainly(flat, parameters)
        lines = [f"    {parameter}: {(DESCRIPTIONS | described)[parameter]}" for parameter in parameters]
        form.__doc__ = "\n".join([name, "", "Args:", *lines])  # Prefect reads the descriptions from here
        return flow(name=name, description=inspect.getdoc(function), flow_run_name=_first_name)(form)

    return decorate


def in_terms_of(parameters: Collection[str], message: str) -> str:
    """A message that names options, with the form's parameters in their place."""

    def renamed(option: re.Match[str]) -> str:
        parameter = PARAMETER_OF.get(option[1], option[1].replace("-", "_"))
        return f"`{parameter}`" if parameter.partition("=")[0] in parameters else option[0]

    return OPTION.sub(renamed, message)


def _first_name() -> str:
    """Until the run knows its data and settings, and is named for those."""
    return f"{flow_run.flow_name} at {datetime.now(UTC):%Y-%m-%d %H:%M} UTC"


def _failing_plainly(function: Callable[..., Any], parameters: Collection[str]) -> Callable[..., Any]:
    """A deployment's run ends with the error's message, and no traceback. A caller in Python gets the error itself."""

    @wraps(function)
    def run(*arguments: Any, **named: Any) -> Any:
        if not deployment.id:
            return function(*arguments, **named)
        for logger in ("prefect.task_runs", "prefect.flow_runs"):
            logging.getLogger(logger).addFilter(_is_no_repeat)
        try:
            return function(*arguments, **named)
        except GlveError as error:
            return Failed(message=in_terms_of(parameters, str(error)))

    return run


def _is_no_repeat(record: logging.LogRecord) -> bool:
    """The failed task, and the engine at its exit, would each log the message again, with a traceback."""
    if record.exc_info and isinstance(record.exc_info[1], FailedRun):
        return False
    return record.levelno < logging.ERROR or InputError.__name__ not in record.getMessage()
