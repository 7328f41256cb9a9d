"""Posterior sampling with exact propensities. The publisher draws a bank of models once; a
request takes one of them at random, so an arm's chance is the share of the bank that it wins.

>>> bank = np.array([[0.9, 0.1, 0.5], [0.2, 0.3, 0.5], [0.1, 0.8, 0.5], [0.7, 0.6, 0.5]])
>>> win_shares(bank, Requests(np.zeros((1, 0)), eligible=np.array([[False, True, True]])))
array([[0. , 0.5, 0.5]])
"""

from collections.abc import Callable

import numpy as np

from lagwise.policies.base import Requests
from lagwise.rows import Array

SCORES_AT_ONCE = 2**20


def win_shares(scores: Array, requests: Requests) -> Array:
    """(requests, arms), from scores of (draws, arms) or (requests, draws, arms). Ties share."""
    if requests.eligible is not None:
        scores = np.where(requests.eligible[:, None, :], scores, -np.inf)
    ties = scores == scores.max(axis=-1, keepdims=True)
    weights = 1 / (ties.sum(axis=-1) * scores.shape[-2])
    shares = (weights[..., None, :] @ ties)[..., 0, :]
    return np.broadcast_to(shares, (len(requests.x), scores.shape[-1]))


def contextual_win_shares(
    scores: Callable[[Requests], Array], draws: int, arms: int, requests: Requests
) -> Array:
    """Scores a few requests at a time, so that a large batch takes bounded memory."""
    shares, step = np.empty((len(requests.x), arms)), max(SCORES_AT_ONCE // (draws * arms), 1)
    for first in range(0, len(shares), step):
        some = requests.part(rows := slice(first, first + step))
        shares[rows] = win_shares(scores(some), some)
    return shares
