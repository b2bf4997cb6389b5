"""The contract's rules, which clients, stores and runners all keep: limits, sizes, keys and text."""
