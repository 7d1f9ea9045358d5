"""The filters with parameters. The registry imports every module in this directory, in alphabetical order."""
