"""From the states of tokens to one vector for each piece of text."""

import numpy as np

# sentence-transformers' modes, with their older switches, in the order in which it joins those.
MODES = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}


def pooled(states: np.ndarray, modes: tuple[str, ...], n_skipped: int) -> np.ndarray:
    """Pool all but the first tokens. The result is multiplied by their number, to weigh a piece."""
    n_skipped = min(n_skipped, states.shape[1] - 1)
    return np.hstack([_pooled(states[:, n_skipped:], mode, n_skipped) for mode in modes])


def _pooled(states: np.ndarray, mode: str, n_skipped: int) -> np.ndarray:
    count = np.float32(states.shape[1])
    match mode:
        case "cls":
            return states[:, 0] * count
        case "lasttoken":
            return states[:, -1] * count
        case "max":
            return states.max(axis=1) * count
        case "mean_sqrt_len_tokens":
            return states.sum(axis=1) * np.sqrt(count)
        case "weightedmean":
            places = np.arange(states.shape[1]) + n_skipped + 1
            return np.average(states, axis=1, weights=places) * count
    return states.sum(axis=1)
