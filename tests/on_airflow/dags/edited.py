from airflow.sdk import DAG, task

PASSWORD = "hunter2-in-the-source"

with DAG("edited"):

    @task
    def extract():
        return {"total": 3}

    @task
    def report(order):
        print("connecting with password=hunter2-in-the-log")
        for number in range(500):
            print(f"row {number}")
        return order["total"]

    report(extract())
