"""How much of a model's grounded reports its writer has worded, and how many studies it has left unread."""

from collections.abc import Sequence

from glve_cedt.components.inference.prediction import Prediction
from glve_cedt.components.inference.report_form import NOTHING_DECIDED
from glve_cedt.components.text.sentences import sentences


def report_shares(predictions: Sequence[Prediction]) -> dict[str, float]:
    """`writer_share` is missing for a model whose writer doesn't draft this style, or that has none."""
    shares = {}
    if predictions[0].states:
        shares["unread_share"] = sum(bool(prediction.unread) for prediction in predictions) / len(predictions)
    drafted = [prediction for prediction in predictions if prediction.drafted is not None]
    texts = [prediction.sections["findings"] for prediction in drafted]
    if total := sum(len(sentences(text)) for text in texts if text != NOTHING_DECIDED):
        shares["writer_share"] = sum(prediction.drafted or 0 for prediction in drafted) / total
    return shares
