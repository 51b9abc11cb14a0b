"""Texts and pictures as vectors from a pretrained model, run on ONNX Runtime or PyTorch."""

from labelchain._features.embedding.model import Embedding

__all__ = ["Embedding"]
