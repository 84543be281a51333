"""The size of each misfit in each design where it is tried. misfits.py says what a size means.

The variance misfits are sized by sizing.py, so that npde or the CWRES screen finds about half of them.
Each design has its error parameters fixed in one direction only, so that every kind of misfit counts equally.
"""

SIZES: dict[str, dict[str, float]] = {
    "missing_additive": {
        "rich": 0.0076,
        "scattered": 0.032,
        "three_times": 0.033,
        "six_times": 0.031,
        "troughs": 0.032,
        "unbalanced": 0.014,
        "small": 0.05,
        "two_compartments": 0.01,
        "log_additive": 0.041,
        "student_t": 0.01,
        "censored": 0.1,
        "truncated": 0.13,
        # Not sized: with so many subjects, FOCE's own bias makes npde reject the correct model too.
        "large": 0.02,
    },
    # An additive error on the log scale is proportional already.
    "missing_proportional": {
        "rich": 0.023,
        "scattered": 0.11,
        "three_times": 0.032,
        "six_times": 0.067,
        "troughs": 0.026,
        "unbalanced": 0.026,
        "small": 0.044,
        "two_compartments": 0.015,
        "student_t": 0.02,
        "censored": 0.027,
        "truncated": 0.024,
    },
    "wrong_power": {
        "rich": 0.13,
        "scattered": 0.23,
        "three_times": 0.38,
        "six_times": 0.29,
        "troughs": 0.15,
        "unbalanced": 0.23,
        "small": 0.28,
        "two_compartments": 0.13,
        "log_additive": 0.19,
        "student_t": 0.18,
        "censored": 0.37,
        "truncated": 0.32,
    },
    "fixed_too_low": {
        "rich": 0.11,
        "three_times": 0.24,
        "troughs": 0.15,
        "small": 0.22,
        "log_additive": 0.15,
        "censored": 0.23,
    },
    "fixed_too_high": {
        "scattered": 0.16,
        "six_times": 0.29,
        "unbalanced": 0.38,
        "two_compartments": 0.23,
        "student_t": 0.22,
        "truncated": 0.38,
    },
    "missing_compartment": {"two_compartments": 1.5, "log_additive": 1.5},
    "missing_lag": {"six_times": 0.35},
    "group_spread": {"rich": 1.4, "three_times": 1.8, "log_additive": 1.5},
    "time_spread": {"rich": 1.5, "six_times": 1.8, "troughs": 1.5},
    "subject_spread": {"rich": 0.3, "six_times": 0.4, "two_compartments": 0.35},
    "autocorrelation": {"rich": 0.5, "two_compartments": 0.6, "log_additive": 0.7},
    "heavy_tails": {"rich": 3.0, "six_times": 3.0, "troughs": 3.0},
}

CAUSE_SIZES: dict[str, dict[str, float]] = {
    "additive": {"troughs": 0.1, "six_times": 0.05, "three_times": 0.05},
    "proportional": {"troughs": 0.15, "three_times": 0.15, "rich": 0.15},
    "combined": {"rich": 0.01, "scattered": 0.05, "two_compartments": 0.012},
    "power": {"rich": 0.19, "scattered": 0.36, "two_compartments": 0.21},
    "transform": {"rich": 0.34, "troughs": 0.42, "three_times": 0.48},
    "time": {"rich": 1.7, "three_times": 3.0, "troughs": 1.8},
    "group": {"rich": 1.6, "three_times": 2.2, "log_additive": 1.9},
    "subject": {"rich": 0.35, "six_times": 0.55, "troughs": 0.5},
    "student_t": {"rich": 3.5, "six_times": 2.5, "troughs": 3.0},
    "ar1": {"rich": 1.3, "two_compartments": 1.4, "troughs": 300.0},
}
"""Each gives its own candidate a median gain of about 30 or more."""
