"""What follows from an estimate. Read `estimate.py` first.

`small_sample` widens intervals for a fitted σ, `prediction` gives bands, and `diagnosis` warnings.
`residuals` and `provenance` notice a model or a table that is no longer the one fitted.
"""
