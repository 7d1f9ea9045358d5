"""Oracles, input builders and pytest plugins that several test directories use."""

import pytest

pytest.register_assert_rewrite("support.filter_contract")
