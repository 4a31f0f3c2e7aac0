"""Each trial takes whether to run its short form, and returns a Report."""

from tests.stress import churn, flood, mutations, sigterm, uploads, weights

TRIALS = {
    "uploads": uploads.run,
    "churn": churn.run,
    "flood": flood.run,
    "weights": weights.run,
    "sigterm": sigterm.run,
    "mutations": mutations.run,
}
