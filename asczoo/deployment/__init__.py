"""`export`: write a model as an ONNX file, and check the file against it."""

from asczoo.deployment.writing import Exported, export

__all__ = ["Exported", "export"]
