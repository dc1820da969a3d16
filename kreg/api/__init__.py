"""The Python interface. docs/api.md describes it."""

# What `kreg.<name>` gives, and the module that defines it. Modules are imported on first use.
EXPORTS = {
    "ops": "kreg.api.operators",
    "constant": "kreg.api.signatures",
    "fuse": "kreg.api.fusing",
    "grad": "kreg.api.gradients",
    "load": "kreg.api.models",
}
