"""insitu inside PostgreSQL: what `insitu install` creates, and the Python behind it."""
