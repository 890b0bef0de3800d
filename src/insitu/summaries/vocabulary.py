"""Every term and grouping that a request may hold. Decoding accepts no others."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from insitu.arrays import Floats, Ints
from insitu.summaries.likelihood import Likeliest
from insitu.summaries.logistic import Band, Predicted
from insitu.summaries.terms import Codes, Forms, Inputs

Term: TypeAlias = Inputs | Forms
Grouping: TypeAlias = Codes | Likeliest | Predicted | Band


def values_of(terms: Sequence[Term], block: Floats) -> Floats:
    parts = [term.values(block) for term in terms]
    return parts[0] if len(parts) == 1 else np.concatenate([np.empty((0, block.shape[1])), *parts])


def weights_of(weight: Term | None, block: Floats) -> Floats:
    return weight.values(block)[0] if weight else np.ones(block.shape[1])


def groups_of(by: Grouping | None, block: Floats) -> Ints:
    return by.codes(block) if by else np.zeros(block.shape[1], np.int32)
