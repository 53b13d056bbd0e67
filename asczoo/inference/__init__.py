"""From audio of any length to scores and events."""

from asczoo.inference.event_decoding import Decoding
from asczoo.inference.event_plot import plot_events
from asczoo.inference.prediction import Prediction, Segment
from asczoo.inference.predictor import Predictor, Stream
from asczoo.inference.scoring import predict

__all__ = ["Decoding", "Prediction", "Predictor", "Segment", "Stream", "plot_events", "predict"]
