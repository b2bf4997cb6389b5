"""Reads JSON as the Python types that users declare. Pydantic is imported only for a type that needs it."""
