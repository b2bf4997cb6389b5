"""examples/support_backend has tests of its own, which run here as its README says."""

import sys

import pytest

from tests.support.tools import output_of


@pytest.mark.long
def test_its_own_tests_pass(examples):
    output_of(sys.executable, "-m", "pytest", "-p", "no:cacheprovider", cwd=examples / "support_backend")
