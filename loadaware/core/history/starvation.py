"""On a saturated node a pod gets less CPU than it wants, so what it used there is only a lower bound."""

import numpy as np

from loadaware.base.arrays import FloatArray, share


def unstarved(use: FloatArray, starved: FloatArray, expected: FloatArray) -> FloatArray:
    """Mean use, by time and workload, raised towards the usual use as far as the share of `starved` pods explains.

    The usual use is the mean of the times at which none was starved, or failing that `expected`.
    """
    fed = (starved == 0) & np.isfinite(use)
    usual = np.where(fed.any(0), use.sum(0, where=fed) / np.maximum(fed.sum(0), 1), expected)
    most = share(use, 1 - starved, otherwise=np.inf)
    raised: FloatArray = np.maximum(use, np.minimum(np.nan_to_num(usual), most))
    return raised
