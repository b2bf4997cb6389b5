from tests.support.journaled.fixtures import app, journal, served

__all__ = ["app", "journal", "served"]
