def assert_contains(message, *expected_terms):
    """Assert that `message` contains each of `expected_terms`: parameter names and values."""
    missing_terms = [term for term in expected_terms if term not in message]
    assert not missing_terms, f"expected {missing_terms} in {message!r}"
