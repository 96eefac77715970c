"""Whether a change in the mean stands out from the spread between steps."""

import numpy as np
import pandas as pd

# Student's t for a two-sided 95% interval, by degrees of freedom. It is nearly linear in 1/df.
_T = {
    **{np.inf: 1.960, 30: 2.042, 15: 2.131, 10: 2.228, 7: 2.365, 5: 2.571, 4: 2.776},
    **{3: 3.182, 2.5: 3.575, 2: 4.303, 1.5: 6.017, 1: 12.706},
}


def margin_of(base: "pd.Series[float]", new: "pd.Series[float]") -> float:
    """Return half the width of Welch's 95% interval for the change, or NaN with a single step."""
    if min(len(base), len(new)) < 2:
        return np.nan
    variances = np.array([np.var(one, ddof=1) / len(one) for one in (base, new)])
    if not variances.any():
        return 0.0
    freedom = variances.sum() ** 2 / (variances**2 / [len(base) - 1, len(new) - 1]).sum()
    t = np.interp(1 / freedom, [1 / one for one in _T], list(_T.values()))
    return float(t * np.sqrt(variances.sum()))
