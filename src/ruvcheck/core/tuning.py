"""The constants that were set by trial, each with where it came from.

"Simulated" means the fitted studies of `benchmarks/validation`, on seeds below 1,000; the reported figures
use seeds from 2,000. `tests/validation/test_tuning.py` shows studies that go wrong without these rules.
"""

# Replay.
STUDIES = 4000
"""Recombined from the replicates: enough for the smallest level of a test, 0.001."""
MAX_BLOCKS = 997
"""Of subjects, for the jackknife. A prime, so that no cycle in a study's design lines up with it."""
NOISIER = 1.1
"""What a standard error may exceed the replicates' by chance. Simulated, with misfits of other kinds."""
END_WIDTHS = (0.06, 0.2)
"""Shares of the rows over which a trend's end contrasts fall by a factor of e. Simulated: a missing term
shows at one end of the range, and a wrong power all along it."""
UNKNOWN_DESIGN = 1.22
"""How much noisier a replay counts where the times of dropped rows are unknown. Simulated, 15% dropped."""
NEAR, NEAR_ERRORS = 2.5, (0.25, 0.5)
"""A size within so many standard errors of its margin, or evidence within so many of its level, gets more
draws. That is what the seed leaves in doubt, and it counts as a shortfall of NEAR."""
MORE_REPLICATES, MORE_STUDIES = 100, 2
"""Then there are up to so many replicates, and so many times the studies."""
BORDERLINE = 1.6
"""The factor that the further draws leave in doubt."""
LEAST_VARIANCE = 0.005
"""Below it, residuals are mostly the tolerance of the search for modes."""
OTHER_MODE = 0.25
"""A change in z that no tolerance of a search explains."""

# The table reference. Each covers the identity's bias in simulated correct models.
TABLE_UPWARD_BIAS = 1.3
"""In the ratio, for each unit of nonlinearity: between-subject SDs of 0.7 and more."""
TABLE_PER_NONLINEARITY = 0.1
TABLE_PER_PROPORTIONAL = 0.6
"""Either way in the ratio: for excess nonlinearity, and for the proportional variance."""
TABLE_MEAN_ROOM = 0.5
"""In the offset, for excess nonlinearity."""
TABLE_LOW_SKEW = 0.25
"""The power of a low ratio by which its standard error is too small."""

# CWRES. Simulated, with large between-subject variances and with t errors.
CWRES_PER_NONLINEARITY = 0.2
CWRES_HEAVY_SHORTFALL = 0.35
"""With 3 degrees of freedom, a stratum's variance was typically 0.7."""
CWRES_LOW_VARIANCE = 0.8
"""A fit with normal errors leaves the variance above this, so a lower one hints at heavy tails."""

# Patterns. Simulated.
CORRELATION_AS_SPREAD = 0.6
"""The share of a squared correlation that looks like a difference between subjects' variances."""
CONFIRMING_LEVEL = 0.01
"""For one of several cells: a jackknife overstates a low contrast."""
OFFSET_SHARE = 0.05
"""From this share of the variance, unlike offsets may explain an overall excess."""
SWAMPED = 5.0
"""A variance ratio beyond which "no evidence" would mislead, even if one subject carries it."""

# The candidates. Simulated.
CANDIDATE_LEVELS = {
    "additive": 0.02,
    "proportional": 0.02,
    "combined": 0.02,
    "power": 0.011,
    **dict.fromkeys(("transform", "time", "group", "subject", "student_t", "ar1"), 0.0015),
}
"""Of each candidate's test. The forms mostly pass or fail together, and with the tests in the strata."""
FIXED_TRIES = 3
"""What a form of two terms pays against an error model that was fixed. Simulated, at the true values."""
PER_PARAMETER = 3.84
"""What a parameter must gain to rank higher. At 2, a true simple form lost a third of its contests."""
HELD_SHARE = 0.02
"""And this share of its gain: after a gross misfit, a spare term makes up for the estimates that are held."""
RARER = {"power": 1.0, "transform": 2.0}
"""What these must gain on a combined model to rank above it: they mimic it, and are the truth less often."""
DRAWS = (48, 192, 576)
"""For each subject: for all candidates, for those in contention, and for those too close to call."""
GAIN_PER_NOISE = 1.0
"""A gain under this multiple of the sum of squared weights is checked anew. Simulated, with 17 effects."""
THIN = 0.7
"""A candidate that keeps a smaller share of the effective draws gets draws about its own modes."""
OFF_OPTIMUM, OFF_OPTIMUM_GAIN = 1.4, 15.0
"""The change in variance, and the gain, beyond which an SD cannot be a fit's estimate, biased or not."""
HEAVY_DF = 25
"""With fewer degrees of freedom, twice as many errors as under a normal lie beyond 3.3 SD."""
SKEW = 0.3
"""The least change in the skewness of the errors that matters."""
CENTRED_ERRORS = 2.0
"""Within so many standard errors of 0 under a candidate, an offset counts as explained by it."""
CHANGED_ROWS = 0.02
"""The share of rows whose variance a form must change beyond the margin."""

# The suggestion without a model, in units of the objective function.
PER_TERM = 2.0
"""What a second term must gain, as in AIC."""
POWER_LEAD = 6.0
"""What a power model must gain on a combined one. Simulated, with a missing additive term."""
