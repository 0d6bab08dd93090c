"""Reports from the drafts of many studies. It is a step of its own, so that a change to the editor decodes nothing."""

from collections.abc import Mapping

from glve_cedt.components.data.tables.report_output import write_reports
from glve_cedt.components.writer.drafting import Draft
from glve_cedt.components.writer.editor.search import Editor
from glve_cedt.components.writer.generation import REPORTS_FILE
from glve_cedt.components.writer.model import Writer
from glve_cedt.infra.progress import track
from glve_cedt.infra.steps.context import Artifact, StepContext


def edit(stored: Artifact, drafts: Mapping[str, Draft], *, context: StepContext) -> None:
    """The step's output is REPORTS_FILE."""
    write_reports(context.output / REPORTS_FILE, final_reports(Writer.load(stored.folder), drafts))


def final_reports(model: Writer, drafts: Mapping[str, Draft]) -> dict[str, str]:
    if not model.phrase_bank:
        return {id: draft.text for id, draft in drafts.items()}
    editor = Editor(model.phrase_bank)
    return {id: editor.edit(*draft) for id, draft in track(drafts.items(), "Editing reports", len(drafts))}
