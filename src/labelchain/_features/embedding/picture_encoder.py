"""Pictures through a vision model of transformers. Importing this imports PyTorch."""

import threading
from pathlib import Path

import numpy as np
import torch
from transformers import AutoImageProcessor, AutoModel

from labelchain._features.embedding.encoder import Encoder, loading_quietly
from labelchain._files.pictures import opened, picture_key
from labelchain._util.errors import InputError


class PictureEncoder(Encoder[object]):
    # Few enough for the time left to show often, and for their tensors to take little memory.
    chunk_size = 8

    def __init__(self, folder: Path) -> None:
        super().__init__()
        if not (folder / "preprocessor_config.json").is_file():
            raise InputError(f"{folder} reads no pictures: it has no preprocessor_config.json.")
        safely = {"trust_remote_code": False, "local_files_only": True}
        with loading_quietly(folder):
            model = AutoModel.from_pretrained(folder, dtype=torch.float32, **safely)
            self._processor = AutoImageProcessor.from_pretrained(folder, **safely)
        has_gpu = torch.accelerator.is_available()
        self._device = torch.accelerator.current_accelerator() if has_gpu else "cpu"
        # CLIP and its like have a network for texts too.
        self._network = getattr(model, "vision_model", model).to(self._device).eval()
        self._running = threading.Lock()

    def _key(self, picture: object) -> bytes:
        return picture_key(picture)

    def _embed(self, pictures: list[object], n_threads: int) -> np.ndarray:
        # Only one picture is open at a time.
        inputs = [
            self._processor(opened(one), return_tensors="pt").pixel_values for one in pictures
        ]
        is_one_size = len({one.shape for one in inputs}) == 1
        with self._running, torch.inference_mode():
            batches = [torch.cat(inputs)] if is_one_size else inputs
            return np.vstack([self._pooled(batch.to(self._device)) for batch in batches])

    def _pooled(self, pixels: torch.Tensor) -> np.ndarray:
        """Return the mean of a convolutional map, or a class token beside its patches' mean."""
        states = self._network(pixel_values=pixels).last_hidden_state
        if states.ndim == 4:
            return states.mean(dim=(2, 3)).cpu().numpy()
        return torch.cat([states[:, 0], states[:, 1:].mean(dim=1)], dim=1).cpu().numpy()
