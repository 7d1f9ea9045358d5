"""The PNG and APNG formats."""
