"""The sampler of the flexible model: features of varying strength, beside continuous factors."""
