"""Parameter estimation: from a model and measurements to values, with their uncertainty.

Read `fit.py` first, and then `result.py`. `profile` is the profile likelihood. Below those, each
layer stands on the later ones:

    output/       the summary, plots, the report and the saved form
    inference/    intervals, bands, predictions and warnings
    estimation/   the likelihood, its maximum, and the covariance there
    model/        a user's function bound to a table, and its Jacobian
"""
