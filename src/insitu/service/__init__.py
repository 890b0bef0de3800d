"""Mining as a service: accounts, a durable job queue, a REST API and web pages."""
