"""Masking. All text that is stored or sent anywhere passes through `privacy.mask`."""
