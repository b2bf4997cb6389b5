"""Claims, leases, appends and effects. Nothing here knows what an agent or a workflow is."""
