"""The databases: each runs SQL, feeds blocks of rows to kernels, and can be cancelled."""
