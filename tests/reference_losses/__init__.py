"""The loss of every built-in method, written again for one run in plain PyTorch and float64.

These functions follow the papers, with the departures that docs/methods.md and the methods'
docstrings state. They import nothing from `study`. A `Run` gives them only numbers: the settings,
the parameters, one batch and its random draws. tests/methods/test_losses.py compares them with the
stacked models.
"""

from reference_losses import adaptation, generative, supervised

REFERENCES = {
    "imsda": generative.imsda,
    "imsda_exact": generative.imsda_exact,
    "beta_vae": generative.beta_vae,
    "ivae": generative.ivae,
    "erm": supervised.erm,
    "erm_pca": supervised.erm,
    "erm_ica": supervised.erm,
    "ic_erm": supervised.ic_erm,
    "dann": adaptation.dann,
    "dann_bsp": adaptation.dann_bsp,
    "dan": adaptation.dan,
    "mcd": adaptation.mcd,
    "m3sda": adaptation.m3sda,
}
