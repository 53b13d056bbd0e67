"""Models as ONNX graphs."""

from asczoo.graphs.conversion import network_onnx, open_session

__all__ = ["network_onnx", "open_session"]
