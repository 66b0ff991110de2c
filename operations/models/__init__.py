"""A running name's models as files: `evenhand model save` and `evenhand model load`."""
