"""The subcommands of `oclfilter`."""
