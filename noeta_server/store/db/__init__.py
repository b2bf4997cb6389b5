"""The schema, compiled statements, and the SQLite and PostgreSQL drivers."""
