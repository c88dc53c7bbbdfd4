"""A fake Google Cloud project: Compute Engine, the billing catalog and OAuth's token service."""
