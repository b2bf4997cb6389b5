"""Running an agent's turns with another framework's loop. sdk/framework.py is the other side of it."""
