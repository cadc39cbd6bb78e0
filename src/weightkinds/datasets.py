"""Example tables."""

import pandas as pd


def beetles() -> pd.DataFrame:
    """Flour beetles killed by five hours in carbon disulphide, by log dose (Bliss, 1935).

    Returns:
        Eight batches of beetles, with the columns `dose`, `n` and `killed`.

    >>> wk.datasets.beetles().head(2)
         dose   n  killed
    0  1.6907  59       6
    1  1.7242  60      13
    """
    return pd.DataFrame(
        {
            "dose": [1.6907, 1.7242, 1.7552, 1.7842, 1.8113, 1.8369, 1.8610, 1.8839],
            "n": [59, 60, 62, 56, 63, 59, 62, 60],
            "killed": [6, 13, 18, 28, 52, 53, 61, 60],
        }
    )
