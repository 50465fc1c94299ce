import warnings

# These variables are drawn by NumPy, a whole array at a time, so there is nothing to act on.
warnings.filterwarnings(
    "ignore",
    "Numba will use object mode to run "
    "(indian_buffet|beta_bernoulli|stick_breaking|feature_sticks|scale)_rv",
)
