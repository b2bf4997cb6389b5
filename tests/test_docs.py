"""Runs the examples in README.md and docs/*.md, and checks their links.

How to write a page's examples:

- Each page gets an empty working folder and a live store, which `Client()` finds through the environment.
- A ```python block whose first line starts with a file name, as in `# app.py`, is saved under that name.
- A runner hosts the page's app.py, or else the README's. There are no provider keys, so an agent that an
  example runs needs a ScriptedModel; others need only be defined.
- The other ```python blocks run in order, as one script that may use `await` at the top level.
  An exception fails the test, so `assert` what the text claims.
- A ```sh block that starts with `grpcurl` is run too, with 127.0.0.1:7470 standing for the store.

Check one page with `pytest tests/test_docs.py -k client.md`.
"""
