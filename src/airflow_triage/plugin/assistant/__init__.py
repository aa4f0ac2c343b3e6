"""The assistant on Airflow's own data: rights, lookups, threads and spending."""
