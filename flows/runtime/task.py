"""Prefect's tasks, as the flows use them."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from prefect import Task
from prefect.utilities.annotations import opaque

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class PipelineTask(Task[Parameters, Result]):
    def __call__(self, *arguments: Parameters.args, **named: Parameters.kwargs) -> Result:  # type: ignore[override]
        """Prefect would search every study and prediction in the arguments for futures, which takes seconds."""
        call: Callable[..., Result] = super().__call__
        return call(*map(opaque, arguments), **{name: opaque(value) for name, value in named.items()})


def task(**names: Any) -> Callable[[Callable[Parameters, Result]], PipelineTask[Parameters, Result]]:
    """It takes Prefect's `name` and `task_run_name`. Prefect stores no result, since steps do."""
    return lambda function: PipelineTask(function, persist_result=False, **names)


def named_for_its_work(step: str, doing: str, collecting: str) -> Callable[[dict[str, Any]], str]:
    """A `task_run_name`. Where workers have done this kind of `step`, the task only collects their results."""
    return lambda parameters: (collecting if step in parameters["session"].steps.delegated else doing).format(
        **parameters
    )
