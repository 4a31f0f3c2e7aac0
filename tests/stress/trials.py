"""Each trial takes a way for its calls and whether to run its short form, and returns a Report."""

from tests.stress import churn, flood, holds, mutations, sigterm, uploads, weights

TRIALS = {
    "uploads": uploads.run,
    "churn": churn.run,
    "flood": flood.run,
    "holds": holds.run,
    "weights": weights.run,
    "sigterm": sigterm.run,
    "mutations": mutations.run,
}
