from airflow.sdk import DAG, task, task_group

with DAG("looped"):

    @task_group
    def passes():
        @task
        def step():
            raise LookupError("nothing is in this pass")

        step()

    # Airflow 3.3 has no loops.
    passes.loop(max_iterations=2) if hasattr(passes, "loop") else passes()
