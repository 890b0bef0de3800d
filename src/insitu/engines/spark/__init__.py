"""Apache Spark, through a classic session or Spark Connect. Executors import only `tasks` and `shelf`."""
